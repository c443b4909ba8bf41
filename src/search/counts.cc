#include "search/counts.h"

#include "ops/registry.h"
#include "rewrite/index_arithmetic.h"
#include "tensor/reader.h"

namespace narrowcast::search {
namespace {

using ir::kAbsent;
using ir::Op;
using ir::ValueId;

// Up to here, every 16-bit float holds the whole numbers.
constexpr int64_t kExactCounts = 256;

// How a value depends on the length of a sequence.
struct Growth {
  // It grows as the length to this power. A norm or a mean thus cancels what it divides by.
  double power = 0;
  // Whether the graph itself counts it. Integers from outside may be pixels as well as positions.
  bool is_counted = false;
  // Whether the network's layers had a part in it.
  bool is_learned = false;

  bool is_unbounded() const { return power > 0.5; }
  bool operator==(const Growth&) const = default;
};

constexpr Growth kCount{1, true};

Growth either(const Growth& a, const Growth& b) {
  return {std::max(a.power, b.power), a.is_counted || b.is_counted, a.is_learned || b.is_learned};
}

bool bounds_its_result(Op op) {
  constexpr Op kOps[] = {Op::Atan,
                         Op::Cos,
                         Op::Erf,
                         Op::Exp,
                         Op::GRU,
                         Op::GridSample,
                         Op::GroupNormalization,
                         Op::HardSigmoid,
                         Op::Hardmax,
                         Op::InstanceNormalization,
                         Op::LSTM,
                         Op::LayerNormalization,
                         Op::Log,
                         Op::LpNormalization,
                         Op::MeanVarianceNormalization,
                         Op::RMSNormalization,
                         Op::RNN,
                         Op::Sigmoid,
                         Op::Sign,
                         Op::Sin,
                         Op::Softmax,
                         Op::Softsign,
                         Op::Tanh};
  return std::ranges::count(kOps, op) > 0;
}

// Follows counts forwards.
class Growths {
 public:
  Growths(const ir::Module& module, const analysis::Calibration& calibration)
      : module_(module),
        calibration_(calibration),
        growths_(module.values.size()),
        producers_(ir::find_producers(module)) {
    walk(module.graph);
  }

  Growth operator[](ValueId id) const { return id == kAbsent ? Growth{} : growths_[id]; }

 private:
  void walk(const ir::Graph& graph) {
    for (const ir::Node& node : graph.nodes) {
      if (node.op == Op::Loop) walk_loop(node);
      if (node.op == Op::If) std::ranges::for_each(node.bodies, [this](auto& b) { walk(b); });
      if (node.op == Op::Div) note_mean(node);
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (node.outputs[i] != kAbsent) growths_[node.outputs[i]] = result_of(node, i);
      }
    }
  }

  void walk_loop(const ir::Node& loop) {
    constexpr int kMostRounds = 4;
    const ir::Graph& body = loop.bodies[0];
    growths_[body.inputs[0]] = kCount;
    for (size_t i = 2; i < loop.inputs.size(); ++i)
      growths_[body.inputs[i]] = growths_[loop.inputs[i]];
    bool changed = true;
    for (int round = 0; changed && round < kMostRounds; ++round) {
      walk(body);
      changed = false;
      for (size_t i = 2; i < loop.inputs.size(); ++i) {
        const ValueId before = body.inputs[i];
        const ValueId after = body.outputs[i - 1];
        const Growth next =
            either(growths_[before], is_step(after, before) ? kCount : growths_[after]);
        changed |= std::exchange(growths_[before], next) != next;
      }
    }
  }

  // Whether `after` is `before` and a constant step.
  bool is_step(ValueId after, ValueId before) const {
    const ir::Node* sum = producers_[after];
    if (!sum || sum->op != Op::Add) return false;
    const auto is_before = [&](ValueId id) {  // A Scan reshapes its states.
      const ir::Node* node = producers_[id];
      return (node && node->op == Op::Reshape ? node->inputs[0] : id) == before;
    };
    return (is_before(sum->inputs[0]) && module_.constant(sum->inputs[1])) ||
           (is_before(sum->inputs[1]) && module_.constant(sum->inputs[0]));
  }

  // A sum that is divided by a count has that many terms.
  void note_mean(const ir::Node& quotient) {
    const ir::Node* sum = producers_[quotient.inputs[0]];
    const Growth count = growths_[quotient.inputs[1]];
    if (sum && sum->op == Op::ReduceSum && count.is_unbounded())
      growths_[sum->output()] = either(growths_[sum->output()], count);
  }

  Growth result_of(const ir::Node& node, size_t index) const {
    if (node.op == Op::Loop) return growths_[node.bodies[0].outputs[index + 1]];
    if (node.op == Op::If)
      return either(growths_[node.bodies[0].outputs[index]],
                    growths_[node.bodies[1].outputs[index]]);
    const ValueId result = node.outputs[index];
    if (ops::definition(node.op).role == ops::Role::kShape)
      return node.op != Op::ConstantOfShape && module_.dtype(result) == DType::kI64 ? kCount
                                                                                    : Growth{};
    Growth growth = from_operands(node, module_.dtype(result));
    if (is_layer(node, calibration_) && !growth.is_counted) growth.power = 0;
    if (counts(node)) {
      growth = either(growth, kCount);
    } else if (takes_in_integers(node)) {
      growth.power = std::max(growth.power, 1.0);
    }
    growth.is_counted &= growth.power != 0;
    growth.is_learned =
        is_layer(node, calibration_) || reads_embedding(node) ||
        std::ranges::any_of(node.inputs, [this](ValueId id) { return (*this)[id].is_learned; });
    return growth;
  }

  Growth from_operands(const ir::Node& node, DType dtype) const {
    if (dtype == DType::kBool || bounds_its_result(node.op) || clips_low(node)) return {};
    const Growth a = (*this)[node.input(0)];
    const Growth b = (*this)[node.input(1)];
    const auto with_power = [&](double power) {
      constexpr double kHighest = 8;
      return Growth{std::clamp(power, -kHighest, kHighest), a.is_counted || b.is_counted};
    };
    const ops::Role role = ops::definition(node.op).role;
    if (node.op == Op::Mul || (role == ops::Role::kProduct && node.op != Op::Attention))
      return with_power(a.power + b.power);
    if (node.op == Op::Div) return with_power(a.power - b.power);
    if (node.op == Op::Sqrt) return with_power(a.power / 2);
    if (node.op == Op::Reciprocal) return with_power(-a.power);
    if (node.op == Op::Pow) return with_power(a.power * scalar_or(node.inputs[1], 1));
    if (ops::canonical(node.op) == Op::Cast || node.op == Op::CastLike ||
        (role == ops::Role::kMovement && node.op != Op::Concat && node.op != Op::Where)) {
      return a;
    }
    std::optional<Growth> largest;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (element_of(module_.dtype(input)) != element_of(dtype) || is_position(node, i)) continue;
      largest = either(largest.value_or(growths_[input]), growths_[input]);
    }
    return largest.value_or(Growth{});
  }

  double scalar_or(ValueId id, double otherwise) const {
    const Tensor* constant = module_.constant(id);
    return constant && constant->size() == 1 ? scalar_of<double>(*constant) : otherwise;
  }

  bool clips_low(const ir::Node& node) const {
    return node.op == Op::Clip && scalar_or(node.input(1), -INFINITY) >= -kExactCounts &&
           scalar_or(node.input(2), INFINITY) <= kExactCounts;
  }

  bool counts(const ir::Node& node) const {
    switch (node.op) {
      case Op::NonZero:
        return true;
      case Op::Range:
        return may_be_long(node.output(), 0);
      case Op::CumSum:
        return !module_.constant(node.inputs[1]) ||
               may_be_long(node.output(), static_cast<int64_t>(scalar_or(node.inputs[1], 0)));
      case Op::ReduceSum: {  // Of a mask.
        const analysis::Statistics& terms = calibration_[node.inputs[0]];
        return terms.low == 0 && terms.high == 1 && terms.smallest == 1;
      }
      default:
        return false;
    }
  }

  bool may_be_long(ValueId id, int64_t axis) const {
    const std::optional<Shape>& shape = module_.shape(id);
    if (shape && axis < 0) axis += shape->size();
    return !shape || axis < 0 || axis >= shape->size() || (*shape)[axis] == kDynamic ||
           (*shape)[axis] > kExactCounts;
  }

  // Such as position ids, but no mask, and not the sums of an integer product.
  bool takes_in_integers(const ir::Node& node) const {
    if (node.op != Op::Cast && node.op != Op::CastLike) return false;
    const ValueId source = node.inputs[0];
    const DType dtype = module_.dtype(source);
    return (dtype == DType::kI64 || (dtype == DType::kI32 && !growths_[source].is_learned)) &&
           calibration_[node.output()].peak() > 1;
  }

  // A table of larger numbers may hold positions or their angles.
  bool reads_embedding(const ir::Node& node) const {
    constexpr double kLargestWeight = 32;
    return node.op == Op::Gather && module_.constant(node.inputs[0]) &&
           is_float(module_.dtype(node.inputs[0])) &&
           calibration_[node.inputs[0]].peak() <= kLargestWeight;
  }

  const ir::Module& module_;
  const analysis::Calibration& calibration_;
  std::vector<Growth> growths_;
  std::vector<const ir::Node*> producers_;
};

// Follows angles backwards. An error in a frequency is multiplied by the position, and positions
// may come as floats, from outside or from a table, where nothing else tells them from other data.
class Angles {
 public:
  Angles(const ir::Module& module, const Growths& growths)
      : growths_(growths), marks_(module.values.size()) {
    walk(module.graph);
  }

  std::vector<bool> take() { return std::move(marks_); }

 private:
  void walk(const ir::Graph& graph) {
    for (size_t index = graph.nodes.size(); index-- > 0;) {
      const ir::Node& node = graph.nodes[index];
      for (const ir::Graph& body : node.bodies) walk_body(node, body);
      if (!node.bodies.empty() || ops::definition(node.op).role == ops::Role::kShape) continue;
      if ((node.op == Op::Sin || node.op == Op::Cos) && !growths_[node.inputs[0]].is_learned)
        marks_[node.output()] = true;
      if (std::ranges::none_of(node.outputs, [this](ValueId id) { return is_marked(id); }))
        continue;
      for (const ValueId input : node.inputs) {
        if (input != kAbsent && !growths_[input].is_learned) marks_[input] = true;
      }
    }
  }

  void walk_body(const ir::Node& node, const ir::Graph& body) {
    const size_t first_result = node.op == Op::Loop ? 1 : 0;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (is_marked(node.outputs[i])) marks_[body.outputs[first_result + i]] = true;
    }
    walk(body);
    bool is_carried = false;
    for (size_t i = 2; i < body.inputs.size(); ++i) {
      if (!marks_[body.inputs[i]]) continue;
      marks_[node.inputs[i]] = marks_[body.outputs[i - 1]] = is_carried = true;
    }
    if (is_carried) walk(body);
  }

  bool is_marked(ValueId id) const { return id != kAbsent && marks_[id]; }

  const Growths& growths_;
  std::vector<bool> marks_;
};

}  // namespace

bool is_layer(const ir::Node& node, const analysis::Calibration& calibration) {
  constexpr double kMostCoordinates = 4;
  if (ops::definition(node.op).role != ops::Role::kProduct) return false;
  const analysis::Statistics& seen = calibration[analysis::key_of(node)];
  return seen.elements == 0 || seen.multiply_adds > kMostCoordinates * seen.elements;
}

std::vector<bool> find_counting_nodes(const ir::Module& module,
                                      const analysis::Calibration& calibration) {
  const Growths growths(module, calibration);
  std::vector<bool> counting = Angles(module, growths).take();
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    const auto is_count = [&](ValueId id) {
      return is_float(module.dtype(id)) && growths[id].is_unbounded() &&
             (growths[id].is_counted || !is_layer(node, calibration));
    };
    if (std::ranges::any_of(node.inputs, is_count) || std::ranges::any_of(node.outputs, is_count))
      counting[analysis::key_of(node)] = true;
  });
  return counting;
}

}  // namespace narrowcast::search
