#include "search/narrow.h"

#include <set>

#include "onnx_io/onnx_io.h"
#include "passes/passes.h"
#include "reference/reference.h"
#include "repairs/activation_ranges.h"
#include "repairs/range_safe.h"
#include "rewrite/expand.h"
#include "search/describe.h"
#include "search/ranking.h"
#include "search/worth.h"

namespace narrowcast::search {
namespace {

// An Einsum with weights becomes a MatMul with a matrix of them, which has quantised forms.
void spell_out_einsums(ir::Module& module, const Request& request) {
  const auto is_weights = [&](ir::ValueId input) { return module.constant(input) != nullptr; };
  bool any = false;
  expand(module, [&](const ir::Node& node) {
    const bool expands = node.op == ir::Op::Einsum && node.inputs.size() == 2 &&
                         std::ranges::any_of(node.inputs, is_weights) &&
                         !is_pinned(module, node, request);
    any |= expands;
    return !expands;
  });
  if (any) passes::fold_constants(module);
}

ir::Module prepare(ir::Module module, const Request& request) {
  passes::run(module, {{"fold constants", passes::fold_constants}});
  if (half_of(request.to) == DType::kNone) {
    spell_out_einsums(module, request);
    passes::fold_into_convs(module,
                            [&](const ir::Node& node) { return is_pinned(module, node, request); });
    passes::eliminate_dead_code(module);
  }
  return module;
}

// The operator and the operands of each pinned node, by its result. A repair must change none.
std::map<ir::ValueId, std::pair<ir::Op, ir::ValueIds>> pinned_nodes(const ir::Module& module,
                                                                    const Request& request) {
  std::map<ir::ValueId, std::pair<ir::Op, ir::ValueIds>> nodes;
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    if (is_pinned(module, node, request)) nodes[analysis::key_of(node)] = {node.op, node.inputs};
  });
  return nodes;
}

double narrowest_error(Workshop& workshop) {
  return workshop.measure(level(workshop.sites(), 0)).upper_bound;
}

// Tries the repairs that change the graph, and calibrates afresh if any is kept.
std::unique_ptr<Workshop> set_up(const ir::Module& original, const Request& request, double budget,
                                 const SampleSplit& split, const runtime::Backend& backend,
                                 std::vector<Repair>& repairs) {
  auto plain = std::make_unique<Workshop>(prepare(original, request), request, split, backend);
  ir::Module module = plain->module();
  const DType half = half_of(request.to);
  if (request.weights_only) return plain;
  const auto pins_hold = [&, pinned = pinned_nodes(module, request)] {
    return std::ranges::includes(pinned_nodes(module, request), pinned);
  };
  if (half != DType::kNone) {
    std::vector<Repair> rewrites = repairs::make_range_safe(module, half, plain->calibration());
    if (rewrites.empty() || !pins_hold()) return plain;
    repairs = std::move(rewrites);
    return std::make_unique<Workshop>(module, request, split, backend);
  }
  const auto is_narrow_conv = [](const Site& site) {
    return !site.forms.empty() && site.forms[0].multiplies_narrow() &&
           site.members[0].node->op == ir::Op::Conv;
  };
  const double error =
      std::ranges::any_of(plain->sites(), is_narrow_conv) ? narrowest_error(*plain) : 0;
  if (error <= budget) return plain;
  std::vector<Repair> evened = repairs::equalize_layers(module, plain->product_inputs());
  if (evened.empty() || !pins_hold()) return plain;
  auto repaired = std::make_unique<Workshop>(module, request, split, backend);
  if (narrowest_error(*repaired) >= error) return plain;
  repairs = std::move(evened);
  return repaired;
}

// Widens each node that would be narrow alone between two casts, which cost more than it saves.
Plan without_islands(Workshop& workshop, const Plan& plan) {
  const ir::Module module = workshop.make(plan);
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
    const Site& site = workshop.sites()[index];
    const ir::Node& node = *site.members[0].node;
    if (site.weights == 0 && workshop.statistics(node).multiply_adds == 0 &&
        islands.contains(analysis::key_of(node))) {
      tidy[index] = site.forms.size();
    }
  }
  return tidy == level(workshop.sites(), SIZE_MAX) ? plan : tidy;
}

// Fills in `narrowed` from the file that `module` would be written as.
void write_and_measure(const ir::Module& module, const SampleSplit& split,
                       const runtime::Backend& backend, Narrowed& narrowed) {
  std::tie(narrowed.module, narrowed.bytes) = onnx_io::read_back(module);
  narrowed.errors = measure_held_out(narrowed.module, split, backend);
}

}  // namespace

ModeErrors measure_held_out(const ir::Module& module, const SampleSplit& split,
                            const runtime::Backend& backend) {
  const auto error = [&](const runtime::Program& program) {
    return split.measure(program, split.held_out(), "checking held-out samples").error;
  };
  const double strict = error(*reference::compile_strict(module));
  return {strict, error(*backend.compile(module))};
}

std::variant<Narrowed, std::string> narrow(const ir::Module& original, const Request& request,
                                           double budget, const SampleSplit& split,
                                           const runtime::Backend& backend) {
  check_patterns(original, request.keep);
  Narrowed result;
  const auto workshop = set_up(original, request, budget, split, backend, result.narrowing.repairs);
  Plan written;
  const auto accepts = [&](const Plan& plan) {
    written = without_islands(*workshop, plan);
    write_and_measure(workshop->make(written), split, backend, result);
    return result.errors.worst() <= budget;
  };
  const auto measure = [&](const Plan& plan) { return workshop->measure(plan); };
  const std::optional<Plan> plan = search(
      weigh_sites(*workshop, request), budget,
      {[&] { return rank_sites(*workshop, budget); }, measure, accepts, !split.has_metric()});
  if (!plan) return reason_for_nothing(*workshop, request, budget);
  if (const Measurement fit = measure(*plan); fit.error > 0)
    result.margin = fit.upper_bound / fit.error;
  describe(*workshop, written, *plan, request, result.narrowing);
  return result;
}

std::optional<Narrowed> mend(ir::Module module, double budget, const SampleSplit& split,
                             const runtime::Backend& backend) {
  std::vector<Repair> made = repairs::divide_before_squaring(module);
  if (made.empty()) return std::nullopt;
  Narrowed mended{.narrowing = {.format = "fp16", .repairs = std::move(made)}};
  write_and_measure(module, split, backend, mended);
  return mended.errors.worst() <= budget ? std::optional(std::move(mended)) : std::nullopt;
}

ir::Module narrow_carelessly(const ir::Module& original, Format format, const SampleSplit& split) {
  const Request request{.to = format};
  ir::Module standard = original;
  expand_into_onnx(standard);
  Workshop workshop(prepare(standard, request), request, split, reference::backend());
  Forms forms;
  for (const Site& site : workshop.sites()) {
    for (const Site::Member& member : site.members) {
      forms[analysis::key_of(*member.node)] = member.options.careless;
    }
  }
  return workshop.make(forms);
}

}  // namespace narrowcast::search
