#include "planner/narrow.h"

#include <fmt/format.h>

#include "cpu/compile.h"
#include "onnx_io/onnx_io.h"
#include "passes/passes.h"
#include "planner/ranking.h"
#include "planner/worth.h"
#include "reference/reference.h"
#include "repairs/activation_ranges.h"
#include "repairs/range_safe.h"

namespace narrowcast::planner {
namespace {

ir::Module prepare(ir::Module module, Format format) {
  passes::run(module, {{"fold constants", passes::fold_constants}});
  if (half_of(format) == DType::kNone)
    passes::run(module, {{"fold into convs", passes::fold_into_convs}});
  return module;
}

double narrowest_error(Workshop& workshop) {
  const Trials& trials = workshop.trials();
  return trials
      .measure(*workshop.stand_in(level(workshop.sites(), 0)), trials.fitting(), "trying plans")
      .cautious;
}

// Tries the repairs that change the graph, and calibrates afresh if any is kept.
std::unique_ptr<Workshop> set_up(const ir::Module& original, const Request& request, double budget,
                                 const Trials& trials, std::vector<Repair>& repairs) {
  auto plain = std::make_unique<Workshop>(prepare(original, request.to), request, trials);
  ir::Module module = plain->module();
  const DType half = half_of(request.to);
  // A rewrite could take a pinned node apart, and narrow weights alone need none.
  if (request.weights_only || !request.keep.empty()) return plain;
  if (half != DType::kNone) {
    repairs = repairs::make_range_safe(module, half, plain->calibration());
    return repairs.empty() ? std::move(plain) : std::make_unique<Workshop>(module, request, trials);
  }
  const auto is_static = [](const Site& site) {
    return !site.forms.empty() && site.forms[0].activations == Activations::kStatic;
  };
  const double error = std::ranges::any_of(plain->sites(), is_static) ? narrowest_error(*plain) : 0;
  if (error <= budget) return plain;
  std::vector<Repair> evened = repairs::equalize_layers(module, plain->product_inputs());
  if (evened.empty()) return plain;
  auto repaired = std::make_unique<Workshop>(module, request, trials);
  if (narrowest_error(*repaired) >= error) return plain;
  repairs = std::move(evened);
  return repaired;
}

Measurement measure_fit(Workshop& workshop, const Plan& plan) {
  const Trials& trials = workshop.trials();
  const auto program = workshop.stand_in(plan);
  Measurement measurement = trials.measure(*program, trials.fitting(), "trying plans");
  const Forms forms = forms_of(workshop.sites(), plan);
  if (std::ranges::any_of(forms, [](const auto& entry) { return entry.second.is_repaired(); })) {
    // Repairs flatter the samples that they were fitted to.
    const double unseen = trials.measure(*program, trials.unseen_by_repairs()).error;
    if (unseen > measurement.error) {
      measurement.cautious += unseen - std::exchange(measurement.error, unseen);
    }
  }
  return measurement;
}

void describe_repairs(const ir::Node& node, const Form& form, const std::string& tensor,
                      std::vector<Repair>& repairs) {
  if (form.smoothed) repairs.push_back({tensor, "moves its input's outliers into the weights"});
  if (!form.fitted) return;
  if (node.op != ir::Op::Conv) {
    repairs.push_back({tensor, "rounds its weights so that their errors cancel"});
    return;
  }
  if (!form.smoothed) repairs.push_back({tensor, "clips its input's rare extremes"});
  repairs.push_back({tensor, "corrects its bias for the weights' rounding"});
}

void describe(Workshop& workshop, const Plan& plan, const Request& request, Narrowing& narrowing) {
  double weights = 0;
  for (size_t index = 0; index < plan.size(); ++index) {
    const Site& site = workshop.sites()[index];
    weights += site.weights;
    if (plan[index] < site.forms.size()) narrowing.weight_share += site.weights;
    for (const Site::Member& member : site.members) {
      const ir::Node& node = *member.node;
      const Form form = site.form_of(member, plan[index]);
      const std::string& tensor = workshop.module().values[analysis::key_of(node)].name;
      const double share =
          workshop.statistics(node).multiply_adds / std::max(workshop.multiply_adds(), 1.0);
      describe_repairs(node, form, tensor, narrowing.repairs);
      std::string reason = member.options.obstacle;
      const Form best = site.form_of(member, 0);
      if (reason.empty() && (form.multiplies_narrow() != best.multiplies_narrow() ||
                             form.is_wide() != best.is_wide())) {
        reason = "the budget needs it";
      } else if (reason.empty() && form.is_wide() && request.to == Format::kAuto) {
        reason = "narrowing it gains nothing here";
      }
      if (form.multiplies_narrow()) {
        narrowing.narrow_share += share;
      } else if (!reason.empty()) {
        narrowing.wide_nodes.push_back({tensor, node.name.empty() ? tensor : node.name,
                                        std::string(name_of(node.op)), reason, !form.is_wide(),
                                        share});
      }
    }
  }
  narrowing.weight_share /= std::max(weights, 1.0);
}

std::string reason_for_nothing(Workshop& workshop, const Request& request, double budget) {
  const std::vector<Site>& sites = workshop.sites();
  const std::string failure = fmt::format("no node can be narrowed to {}", name_of(request.to));
  if (level_count(sites) > 0) return fmt::format("{} within {:g}%", failure, 100 * budget);
  for (const Site& site : sites) {
    const Site::Member& member = site.members[0];
    if (member.options.obstacle.empty()) continue;
    return fmt::format("{}; the first is {}, and {}", failure, member.node->origin,
                       member.options.obstacle);
  }
  return failure + ": the model has no fp32 weights or arithmetic that it applies to";
}

}  // namespace

ModeErrors measure_held_out(const ir::Module& module, const Trials& trials) {
  const auto error = [&](const runtime::Program& program) {
    return trials.measure(program, trials.held_out(), "checking held-out samples").error;
  };
  const double strict = error(*reference::compile_strict(module));
  return {strict, error(*cpu::compile(module))};
}

std::variant<Narrowed, std::string> narrow(const ir::Module& original, const Request& request,
                                           double budget, const Trials& trials) {
  check_patterns(original, request.keep);
  Narrowed result;
  const auto workshop = set_up(original, request, budget, trials, result.narrowing.repairs);
  const auto accepts = [&](const Plan& plan) {
    const std::string file = onnx_io::serialize(workshop->make(plan));
    result.module = onnx_io::parse(file);
    result.bytes = std::ssize(file);
    result.errors = measure_held_out(result.module, trials);
    return result.errors.worst() <= budget;
  };
  std::map<Plan, Measurement> measured;
  const auto measure = [&](const Plan& plan) {
    if (!measured.contains(plan)) measured[plan] = measure_fit(*workshop, plan);
    return measured[plan];
  };
  const std::optional<Plan> plan = search(
      weigh_sites(*workshop, request), budget,
      {[&] { return rank_sites(*workshop, budget); }, measure, accepts, !trials.has_metric()});
  if (!plan) return reason_for_nothing(*workshop, request, budget);
  if (const Measurement fit = measure(*plan); fit.error > 0)
    result.margin = fit.cautious / fit.error;
  describe(*workshop, *plan, request, result.narrowing);
  return result;
}

ir::Module narrow_carelessly(const ir::Module& original, Format format, const Trials& trials) {
  Workshop workshop(prepare(original, format), {.to = format}, trials);
  Forms forms;
  for (const Site& site : workshop.sites()) {
    for (const Site::Member& member : site.members) {
      forms[analysis::key_of(*member.node)] = member.options.careless;
    }
  }
  return workshop.make(forms);
}

}  // namespace narrowcast::planner
