#include "targets/onnx/followers.h"

#include "onnx_io/onnx_io.h"
#include "ops/registry.h"
#include "targets/onnx/offers.h"
#include "tensor/reader.h"

namespace narrowcast::targets {
namespace {

using ir::Op;
using ir::ValueId;

quantize::Recipe recipe_at(const quantize::Assignments& assignments, ValueId result) {
  const auto found = assignments.find(result);
  return found == assignments.end() ? quantize::Recipe{} : found->second.recipe;
}

bool is_static(const Encoding& encoding) { return encoding.is_integer() && !encoding.dynamic; }

// As the ends of a range can.
bool clamps(const ir::Module& module, const ir::Node& node) {
  const Tensor* least = node.op == Op::Clip ? module.constant(node.input(1)) : nullptr;
  const bool has_fixed_top = node.input(2) == ir::kAbsent || module.constant(node.inputs[2]);
  return node.op == Op::Relu ||
         (least && least->size() == 1 && scalar_of<double>(*least) == 0 && has_fixed_top);
}

// Engines that requantise have kernels for these on codes.
bool runs_on_codes(const ir::Node& node) {
  constexpr Op kOps[] = {Op::Add,       Op::AveragePool, Op::Concat, Op::GlobalAveragePool,
                         Op::LeakyRelu, Op::MaxPool,     Op::Mul,    Op::Sigmoid};
  return std::ranges::count(kOps, node.op) > 0 && node.outputs.size() == 1;
}

class StaticFollower {
 public:
  StaticFollower(const search::CalibratedModule& model, quantize::Assignments& assignments)
      : module_(model.module),
        calibration_(model.calibration),
        assignments_(assignments),
        producers_(ir::find_producers(module_)),
        clamped_(module_.values.size(), ir::kAbsent),
        codes_(module_.values.size()) {
    const std::vector<int> uses = ir::count_uses(module_);
    ir::for_each_node(module_.graph, [&](const ir::Node& node) {
      nodes_.push_back(&node);
      clips_ |= recipe_at(assignments_, analysis::key_of(node)).transforms.clipping;
      if (clamps(module_, node) && uses[node.inputs[0]] == 1)
        clamped_[node.inputs[0]] = node.output();
    });
  }

  // With `both`, a sum's operand that a convolution makes is rounded too.
  void follow_sums(bool both) {
    const std::vector<bool> wanted = find_wanted([](const ir::Node&) { return false; });
    std::map<ValueId, Encoding> sums;
    for (const ir::Node* node : nodes_) {
      if (node->op != Op::Add || !wanted[node->output()] || !has_ranges(*node)) continue;
      const Shape& shape = calibration_[node->output()].last_shape;
      const ValueId a = node->inputs[0];
      const ValueId b = node->inputs[1];
      if (calibration_[a].last_shape != shape || calibration_[b].last_shape != shape) continue;
      // The later operand is the branch.
      const auto [skip, branch] = std::minmax(a, b);
      const Encoding encoding =
          static_encoding_at(static_encoding_at(branch).is_wide() ? skip : branch);
      if (encoding.is_wide()) continue;
      if (both) sums[node->output()] = encoding;
      if (!both && !static_encoding_at(branch).is_wide()) round_result(skip, encoding);
    }
    for (const auto& [sum, encoding] : sums) assignments_[sum].recipe = follower(encoding);
  }

  void follow_results(bool of_matrix_products) {
    const std::vector<bool> wanted = find_wanted(&runs_on_codes);
    for (const ir::Node* node : nodes_) {
      const ValueId result = analysis::key_of(*node);
      if (ops::definition(node->op).role == ops::Role::kProduct) {
        const Encoding encoding = static_encoding_at(result);
        if (!encoding.is_wide() && (node->op == Op::Conv || of_matrix_products))
          round_result(after_clamp(result), encoding);
      } else if (runs_on_codes(*node) && wanted[result] && has_ranges(*node)) {
        const Encoding encoding = codes_[node->inputs[0]];
        const auto has_same = [&](ValueId input) { return codes_[input] == encoding; };
        if (encoding.is_wide() || !std::ranges::all_of(node->inputs, has_same)) continue;
        assignments_[result].recipe = follower(encoding);
        round_result(after_clamp(result), encoding);
      }
    }
  }

 private:
  Encoding static_encoding_at(ValueId result) const {
    const Encoding encoding = recipe_at(assignments_, result).activations;
    return is_static(encoding) ? encoding : kFp32;
  }

  // A value's writer and its readers must agree on its range, or it would be rounded twice.
  quantize::Recipe follower(const Encoding& operands) const {
    return {.activations = operands, .transforms = {.clipping = clips_}};
  }

  // Codes clamp by their range alone.
  ValueId after_clamp(ValueId value) const {
    return clamped_[value] == ir::kAbsent ? value : clamped_[value];
  }

  bool has_range(ValueId value) const {
    return !module_.constant(value) && calibration_[value].reached &&
           calibration_[value].all_finite;
  }

  bool has_ranges(const ir::Node& node) const {
    return std::ranges::all_of(node.inputs, [this](ValueId input) { return has_range(input); });
  }

  void round_result(ValueId value, const Encoding& encoding) {
    if (!has_range(value) || !producers_[value] || producers_[value]->output() != value) return;
    quantize::Recipe& recipe = assignments_[value].recipe;
    if (recipe.output.is_half() || recipe.is_wide()) recipe = follower(kFp32);
    recipe.output = codes_[value] = encoding;
  }

  // By value: whether a static convolution reads it, directly or through clamps and what `passes`.
  std::vector<bool> find_wanted(FunctionRef<bool(const ir::Node&)> passes) const {
    std::vector<bool> wanted(module_.values.size());
    for (size_t i = nodes_.size(); i-- > 0;) {
      const ir::Node& node = *nodes_[i];
      const ValueId result = analysis::key_of(node);
      if (node.op == Op::Conv && !static_encoding_at(result).is_wide())
        wanted[node.inputs[0]] = true;
      if (clamps(module_, node) && wanted[result]) wanted[node.inputs[0]] = true;
      if (!passes(node) || !wanted[result]) continue;
      for (const ValueId input : node.inputs) wanted[input] = true;
    }
    return wanted;
  }

  const ir::Module& module_;
  const analysis::Calibration& calibration_;
  quantize::Assignments& assignments_;
  std::vector<const ir::Node*> nodes_;
  bool clips_ = false;
  std::vector<const ir::Node*> producers_;
  /// By value: the result of the Relu or Clip that is its only reader.
  ir::ValueIds clamped_;
  /// By value: what it is rounded to where it is made.
  std::vector<Encoding> codes_;
};

}  // namespace

void follow_half_floats(const search::CalibratedModule& model, DType half,
                        quantize::Assignments& assignments) {
  const ir::Module& module = model.module;
  std::vector<bool> is_narrow(module.values.size());
  const auto can_follow = [&](const ir::Node& node) {
    bool any_narrow = false;
    for (const ValueId input : node.inputs) {
      if (!is_other_float(module.dtype(input), half)) continue;
      const bool is_small_constant =
          module.constant(input) && holds(half, model.calibration[input]);
      if (!is_narrow[input] && !is_small_constant) return false;
      any_narrow |= is_narrow[input];
    }
    return any_narrow && (node.op == Op::Where || onnx_io::admits(node.op, 0, half, module.opset));
  };
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    const ValueId result = analysis::key_of(node);
    const quantize::Recipe recipe = recipe_at(assignments, result);
    if (ops::definition(node.op).role == ops::Role::kMovement && recipe.is_wide()) {
      if (!can_follow(node)) return;
      assignments[result].recipe.output = half_floats(half);
    } else if (!recipe.output.is_half()) {
      return;
    }
    for (const ValueId output : node.outputs) {
      if (output != ir::kAbsent) is_narrow[output] = true;
    }
  });
}

void follow_static_products(const search::CalibratedModule& model, Requantizing requantizing,
                            quantize::Assignments& assignments) {
  using enum Requantizing;
  StaticFollower follower(model, assignments);
  if (requantizing == kResiduals || requantizing == kSums) {
    follower.follow_sums(requantizing == kSums);
  } else {
    follower.follow_results(requantizing == kProducts);
  }
}

}  // namespace narrowcast::targets
