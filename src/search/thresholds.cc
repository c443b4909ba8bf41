#include "search/thresholds.h"

#include "base/errors.h"
#include "reference/reference.h"
#include "tensor/views.h"

namespace narrowcast::search {
namespace {

// Whether `value` is broadcast over `other`, as a row's mean or maximum is over the row.
bool is_reduced(const ir::Module& module, ir::ValueId value, ir::ValueId other) {
  const auto long_axes = [&](ir::ValueId id) {
    const Shape shape = module.shape(id).value_or(Shape{});
    return shape.size() - std::ranges::count(shape, 1);
  };
  return module.shape(value) && long_axes(value) < long_axes(other);
}

std::optional<Threshold> threshold_at(const ir::Module& module, const ir::Node& node,
                                      const std::vector<bool>& is_computed) {
  using enum ir::Op;
  using Levels = Threshold::Levels;
  Threshold found{.result = node.output(), .scores = node.input(0)};
  double fixed_level = 0;
  ir::ValueId level = ir::kAbsent;
  switch (node.op) {
    case Equal:
      if (!is_computed[node.inputs[0]] || !is_computed[node.inputs[1]]) return std::nullopt;
      found.is_equality = true;
      [[fallthrough]];
    case Greater:
    case GreaterOrEqual:
    case Less:
    case LessOrEqual:
      level = node.inputs[1];
      if (!is_computed[found.scores] ||
          (is_computed[level] && is_reduced(module, found.scores, level)))
        std::swap(found.scores, level);
      break;
    case NonMaxSuppression:
      found.scores = node.inputs[1];
      level = node.input(4);
      if (level == ir::kAbsent) return std::nullopt;
      break;
    case ThresholdedRelu:
      fixed_level = node.attributes.real("alpha", 1);
      break;
    case Shrink:
      found.levels = Levels::kBothSigns;
      fixed_level = node.attributes.real("lambd", 0.5F);
      break;
    case Floor:
    case Ceil:
      found.levels = Levels::kWholeNumbers;
      break;
    case Round:
      found.levels = Levels::kHalves;
      break;
    case Sign:
      break;
    default:
      found.choice = choice_made_by(module, node);
      if (!found.choice) return std::nullopt;
      if (node.op == TopK) level = node.output();
  }
  if (!is_computed[found.scores] || !is_float(module.dtype(found.scores))) return std::nullopt;
  if (level == ir::kAbsent) {
    found.constant_level = Tensor::scalar(fixed_level);
  } else if (const Tensor* constant = module.constant(level)) {
    found.constant_level = *constant;
  } else {
    found.computed_level = level;
  }
  return found;
}

// `module` with two further inputs. The first is added to the scores for all that read them, and
// the second only for the threshold's own node.
ir::Module with_nudges(ir::Module module, const Threshold& threshold) {
  const ir::Type type = module.values[threshold.scores].type;
  std::deque<ir::Node> nodes;
  const auto add_nudge = [&](const char* name, ir::ValueId from, ir::ValueId to) {
    const ir::ValueId given = module.add({name, {DType::kF32, type.shape}});
    const ir::ValueId cast = module.add({{}, type});
    module.graph.inputs.push_back(given);
    module.inputs.push_back({name, DType::kF32, type.shape});
    nodes.push_back({ir::Op::Cast, {given}, {cast}, {{"to", ir::number_of(type.dtype)}}});
    nodes.push_back({ir::Op::Add, {from, cast}, {to}});
  };
  for (ir::Node& node : module.graph.nodes) {
    if (node.output() == threshold.result) {
      const ir::ValueId pushed = module.add({{}, type});
      add_nudge("push", threshold.scores, pushed);
      *std::ranges::find(node.inputs, threshold.scores) = pushed;
    }
    ir::ValueIds& outputs = nodes.emplace_back(std::move(node)).outputs;
    if (const auto scores = std::ranges::find(outputs, threshold.scores); scores != outputs.end()) {
      *scores = module.add({{}, type});
      add_nudge("shift", *scores, threshold.scores);
    }
  }
  module.graph.nodes = std::move(nodes);
  return module;
}

}  // namespace

std::vector<double> Threshold::offsets(analysis::Outputs results,
                                       analysis::Outputs reference) const {
  const Shape& shape = reference[place].shape();
  const Tensor& level = computed_level == ir::kAbsent ? constant_level : results[place + 1];
  if (results[place].shape() != shape) return {};
  if (choice) {
    const int64_t picked =
        computed_level == ir::kAbsent
            ? 1
            : reference[place + 1].shape()[resolve_axis(choice->axis, shape.size())];
    return choice->leads(results[place], reference[place], std::min(picked, choice->most));
  }
  const bool is_scalar = level.size() == 1;
  if (!is_scalar && broadcast_shapes(level.shape(), shape) != shape) return {};
  const auto given = (is_scalar ? level : broadcast_to(level, shape)).to_vector<double>();
  const auto exact = reference[place].to_vector<double>();
  std::vector<double> values = results[place].to_vector<double>();
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] -= levels == Levels::kOne         ? given[is_scalar ? 0 : i]
                 : levels == Levels::kBothSigns ? std::copysign(given[0], exact[i])
                 : levels == Levels::kHalves    ? std::floor(exact[i]) + 0.5
                                                : std::round(exact[i]);
  }
  return values;
}

std::vector<Threshold> find_thresholds(const ir::Module& module, size_t first_place,
                                       const ir::ValueIds& labelled) {
  // Each takes runs of the reference. A model with more flips so often that its samples show it.
  constexpr size_t kMost = 8;
  const std::vector<bool> is_computed = analysis::find_computed_values(module);
  std::vector<Threshold> thresholds;
  for (size_t i = module.graph.nodes.size(); i-- > 0 && thresholds.size() < kMost;) {
    std::optional<Threshold> found = threshold_at(module, module.graph.nodes[i], is_computed);
    if (!found || (found->choice && std::ranges::count(labelled, found->scores) > 0)) continue;
    found->place = first_place;
    first_place += found->computed_level == ir::kAbsent ? 1 : 2;
    thresholds.push_back(std::move(*found));
  }
  return thresholds;
}

std::vector<bool> find_causes_of_jumps(const ir::Module& module,
                                       std::span<const Threshold> thresholds, double error) {
  std::vector<bool> causes(module.values.size());
  const auto jumps = [&](const analysis::LossSums& flip) { return flip.error() > error; };
  for (const Threshold& threshold : thresholds) {
    if (std::ranges::none_of(threshold.flips, jumps)) continue;
    causes[threshold.scores] = true;
    if (threshold.computed_level != ir::kAbsent) causes[threshold.computed_level] = true;
  }
  const auto is_cause = [&](ir::ValueId id) { return id != ir::kAbsent && causes[id]; };
  for (size_t i = module.graph.nodes.size(); i-- > 0;) {
    const ir::Node& node = module.graph.nodes[i];
    if (std::ranges::any_of(node.outputs, is_cause))
      ir::for_each_use(node, [&](ir::ValueId id) { causes[id] = true; });
  }
  return causes;
}

void measure_flips(Threshold& threshold, const ir::Module& module, std::span<const Probe> probes,
                   const analysis::Loss& loss, ThreadPool& pool) {
  const auto program = reference::compile_precise(with_nudges(module, threshold));
  for (const Probe& probe : probes) {
    const std::vector<double> offsets = threshold.offsets(probe.second, probe.second);
    // An exact tie is padding, and no matter of chance.
    const auto gap_of = [](double x) { return std::abs(x) > 0 ? std::abs(x) : INFINITY; };
    const auto nearest = std::ranges::min_element(offsets, {}, gap_of);
    if (nearest == offsets.end() || std::isinf(gap_of(*nearest))) continue;
    const Tensor& scores = probe.second[threshold.place];
    const auto index = nearest - offsets.begin();
    // A computed level may follow the score a little, as a mean does.
    const double step =
        threshold.computed_level == ir::kAbsent || threshold.choice || threshold.is_equality
            ? 1e-6 * (std::abs(scores.to_vector<double>()[index]) + gap_of(*nearest))
            : gap_of(*nearest);
    const auto run_at = [&](double side) {
      std::vector<Tensor> inputs = probe.first;
      const double push = std::copysign(step, side);
      for (const double nudge :
           threshold.is_equality ? std::array{push - *nearest, 0.0} : std::array{-*nearest, push}) {
        std::vector<float> values(offsets.size());
        values[index] = static_cast<float>(nudge);
        inputs.push_back(Tensor::of(scores.shape(), values));
      }
      return program->run(inputs, pool);
    };
    try {
      threshold.flips.push_back(loss.measure_made_up(run_at(-*nearest), run_at(*nearest)));
    } catch (const Error&) {
      continue;  // The model cannot run on the other side, so there is no error to price.
    }
  }
}

}  // namespace narrowcast::search
