#include "search/narrow.h"

#include <set>

#include "analysis/counterparts.h"
#include "quantize/equalization.h"
#include "reference/reference.h"
#include "repairs/range_safe.h"
#include "rewrite/expand.h"
#include "search/describe.h"
#include "search/gain.h"
#include "search/normalize.h"
#include "search/pins.h"
#include "search/ranking.h"

namespace narrowcast::search {
namespace {

// The operator and the operands of each pinned node, by its result. A repair must change none.
std::map<ir::ValueId, std::pair<ir::Op, ir::ValueIds>> pinned_nodes(const ir::Module& module,
                                                                    const Request& request) {
  std::map<ir::ValueId, std::pair<ir::Op, ir::ValueIds>> nodes;
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    if (is_pinned(module, node, request)) nodes[analysis::key_of(node)] = {node.op, node.inputs};
  });
  return nodes;
}

double narrowest_error(SearchSpace& space, double budget) {
  return space.measure(uniform_plan(space.groups(), 0), budget).upper_bound;
}

// Tries the repairs that change the graph, and calibrates afresh if any is kept.
std::unique_ptr<SearchSpace> set_up(const ir::Module& original, const Request& request,
                                    double budget, const SampleSplit& split, const Target& target,
                                    std::vector<Repair>& repairs) {
  auto plain = std::make_unique<SearchSpace>(normalize(original, target, request), target, request,
                                             split, SampleSplit::Values::kSame);
  ir::Module module = plain->source();
  const DType half = target.half_range();
  if (request.weights_only) return plain;
  const auto pins_hold = [&, pinned = pinned_nodes(module, request)] {
    return std::ranges::includes(pinned_nodes(module, request), pinned);
  };
  if (half != DType::kNone) {
    std::vector<Repair> rewrites = repairs::make_range_safe(module, half, plain->calibration());
    if (!rewrites.empty() && pins_hold()) {
      repairs = std::move(rewrites);
      return std::make_unique<SearchSpace>(module, target, request, split);
    }
    if (!rewrites.empty() || target.half_arithmetic() != DType::kNone) return plain;
  }
  const auto is_narrow_conv = [](const NodeGroup& group) {
    return !group.candidates.empty() && group.candidates[0].multiplies_narrow() &&
           group.members[0].node->op == ir::Op::Conv;
  };
  const double error =
      std::ranges::any_of(plain->groups(), is_narrow_conv) ? narrowest_error(*plain, budget) : 0;
  if (error <= budget) return plain;
  const bool has_fixed_ranges = std::ranges::any_of(plain->groups(), [&](const NodeGroup& group) {
    return is_narrow_conv(group) && !group.candidates[0].activations.dynamic;
  });
  std::vector<Repair> evened =
      quantize::equalize_layers(module, plain->product_inputs(), has_fixed_ranges);
  if (evened.empty() || !pins_hold()) return plain;
  auto repaired = std::make_unique<SearchSpace>(module, target, request, split);
  if (narrowest_error(*repaired, budget) >= error) return plain;
  repairs = std::move(evened);
  return repaired;
}

// Widens each node that would be narrow alone between two casts, which cost more than it saves.
Plan without_islands(SearchSpace& space, const Plan& plan) {
  const ir::Module module = space.make(plan);
  std::vector<bool> is_cast(module.values.size());
  std::vector<int> other_readers = ir::count_uses(module);
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    if (node.op != ir::Op::Cast) return;
    is_cast[node.output()] = true;
    --other_readers[node.inputs[0]];
  });
  const auto comes_narrow = [&](ir::ValueId id) {
    return is_half(module.dtype(id)) && !is_cast[id] && !module.constant(id);
  };
  std::set<ir::ValueId> islands;
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    const ir::ValueId result = analysis::key_of(node);
    if (is_half(module.dtype(result)) && other_readers[result] == 0 &&
        std::ranges::none_of(node.inputs, comes_narrow)) {
      islands.insert(result);
    }
  });
  Plan tidy = plan;
  for (size_t index = 0; index < plan.size(); ++index) {
    const NodeGroup& group = space.groups()[index];
    const ir::Node& node = *group.members[0].node;
    if (group.weights == 0 && space.statistics(node).multiply_adds == 0 &&
        islands.contains(analysis::key_of(node))) {
      tidy[index] = group.candidates.size();
    }
  }
  return tidy == widest_plan(space.groups()) ? plan : tidy;
}

// The longer a trial takes, the more it must be able to gain.
double tolerance_for(const SearchSpace& space) {
  constexpr double kMost = 0.015;
  constexpr double kMultiplyAddsForMost = 5e10;
  return kMost * std::min(space.multiply_adds() / kMultiplyAddsForMost, 1.0);
}

std::vector<bool> groups_that_cause_jumps(SearchSpace& space, double budget) {
  constexpr double kNegligibleShare = 0.1;
  const std::vector<bool> causes = find_causes_of_jumps(
      space.module(), space.split().decisions().thresholds, kNegligibleShare * budget);
  std::vector<bool> by_group;
  for (const NodeGroup& group : space.groups()) {
    by_group.push_back(std::ranges::any_of(group.members, [&](const NodeGroup::Member& member) {
      return causes[analysis::key_of(*member.node)];
    }));
  }
  return by_group;
}

// Fills in `narrowed` from the file that `module` would be written as.
void write_and_measure(const ir::Module& module, const SampleSplit& split, const Target& target,
                       Narrowed& narrowed) {
  Written written = target.write(module);
  narrowed.module = std::move(written.module);
  narrowed.bytes = written.bytes;
  narrowed.errors = measure_held_out(narrowed.module, split, target);
  measure_in_engines(narrowed.module, split, target, narrowed.errors);
}

}  // namespace

ModeErrors measure_held_out(const ir::Module& module, const SampleSplit& split,
                            const Target& target) {
  const analysis::Figure strict = split.judge(*reference::compile_strict(module));
  return analysis::in_both_modes(strict, split.judge(*backend_of(target).compile(module)));
}

void measure_in_engines(const ir::Module& module, const SampleSplit& split, const Target& target,
                        ModeErrors& errors) {
  for (const OtherEngine& engine : target.engines()) {
    const auto program = try_to_load(engine, module);
    analysis::add_engine(
        engine.name,
        program ? split.judge(*program) : analysis::Figure{INFINITY, "a refusal to load"}, errors);
  }
}

std::optional<ModeErrors> spot_check(const ir::Module& original, double budget,
                                     const SampleSplit& split, const Target& target) {
  constexpr double kFarBelow = 0.01;
  if (!split.is_large() || analysis::narrowest_type(original) != DType::kF32) return std::nullopt;
  const analysis::Figure strict = split.judge(*reference::compile_strict(original), 1);
  const ModeErrors errors =
      analysis::in_both_modes(strict, split.judge(*backend_of(target).compile(original), 1));
  return errors.worst() <= kFarBelow * budget ? std::optional(errors) : std::nullopt;
}

std::variant<Narrowed, std::string> narrow(const ir::Module& original, const Request& request,
                                           double budget, const SampleSplit& split,
                                           const Target& target, TradeOffCurve* curve) {
  check_patterns(original, request.keep);
  Narrowed result;
  const auto space = set_up(original, request, budget, split, target, result.narrowing.repairs);
  Plan written;
  const auto accepts = [&](const Plan& plan) {
    written = without_islands(*space, plan);
    write_and_measure(space->make(written), split, target, result);
    return result.errors.worst() <= budget;
  };
  SearchRecord record{weigh_candidates(*space, request)};
  const std::vector<Gains>& gains = record.gains;
  const auto rank = [&] { return record.sensitivities = rank_candidates(*space, budget); };
  const auto measure = [&](const Plan& plan) {
    record.tried.push_back(plan);
    return space->measure(plan, budget);
  };
  // An engine that computes in fp16 needs the repairs even if nothing is narrowed.
  const bool needs_repairs =
      target.half_range() != target.half_arithmetic() && !result.narrowing.repairs.empty();
  const std::optional<Plan> plan = search(
      gains, budget,
      {rank, measure, accepts, split.loss().exponent(),
       needs_repairs || space->is_always_narrow() || has_stored_codes(original, space->source()),
       tolerance_for(*space), groups_that_cause_jumps(*space, budget)});
  if (plan) record.tried.push_back(*plan);
  if (curve) {
    const bool measures = request.measure_trade_offs && most_candidates(space->groups()) > 0;
    if (measures && record.sensitivities.empty()) rank();
    record.chosen = plan.value_or(widest_plan(space->groups()));
    *curve = TradeOffCurve(*space, record, budget, measures);
  }
  if (!plan) return reason_for_nothing(*space, request, budget);
  if (const Measurement fit = space->measure(*plan); fit.error > 0) {
    result.margin = fit.upper_bound / fit.error;
    if (gain_of(*plan, gains) < 0.95 * gain_of(Plan(gains.size()), gains))
      result.margin_with_more = fit.bound_with_more / fit.error;
  }
  describe(*space, written, *plan, request, result.narrowing);
  return result;
}

std::optional<Narrowed> mend(ir::Module module, const Request& request, double budget,
                             const SampleSplit& split, const Target& target) {
  const auto pinned = pinned_nodes(module, request);
  std::vector<Repair> made = repairs::divide_before_squaring(module);
  if (made.empty() || !std::ranges::includes(pinned_nodes(module, request), pinned))
    return std::nullopt;
  Narrowed mended{.narrowing = {.format = "fp16", .repairs = std::move(made)}};
  write_and_measure(module, split, target, mended);
  return mended.errors.worst() <= budget ? std::optional(std::move(mended)) : std::nullopt;
}

ir::Module narrow_naively(const ir::Module& original, const SampleSplit& split,
                          const Target& target) {
  ir::Module standard = original;
  expand_into_onnx(standard);
  SearchSpace space(normalize(standard, target, {}), target, {}, split, SampleSplit::Values::kSame);
  Assignments assignments;
  for (const NodeGroup& group : space.groups()) {
    for (const NodeGroup::Member& member : group.members) {
      assignments[analysis::key_of(*member.node)] = {member.naive, member.offer.weights};
    }
  }
  return space.make(std::move(assignments));
}

}  // namespace narrowcast::search
