#include "search/describe.h"

#include <fmt/format.h>

#include "analysis/counterparts.h"
#include "search/weight_store.h"

namespace narrowcast::search {
namespace {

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

}  // namespace

void describe(Workshop& workshop, const Plan& plan, const Plan& searched, const Request& request,
              Narrowing& narrowing) {
  double weights = 0;
  Storage narrowest = Storage::kWide;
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
      narrowest = std::max(narrowest, form.weights);
      describe_repairs(node, form, tensor, narrowing.repairs);
      std::string reason = member.options.obstacle;
      const Form best = site.form_of(member, 0);
      if (reason.empty() && (form.multiplies_narrow() != best.multiplies_narrow() ||
                             form.is_wide() != best.is_wide())) {
        reason = plan[index] == searched[index] ? "the budget needs it" : "its neighbours are wide";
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
  const DType half = request.to == Format::kBf16 ? DType::kBF16 : DType::kF16;
  narrowing.format =
      analysis::format_name(narrowest == Storage::kHalf ? half : codes_for(narrowest).dtype);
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

}  // namespace narrowcast::search
