#include "search/worth.h"

#include <numeric>

namespace narrowcast::search {
namespace {

std::optional<runtime::NodeSeconds> time_nodes(Workshop& workshop, const Plan& plan) {
  return workshop.backend().time_nodes(workshop.make(plan), workshop.split().inputs(0),
                                       workshop.split().pool());
}

// By site and rung: the share of the model's time that is saved.
std::vector<Ladder> time_saved(Workshop& workshop, runtime::NodeSeconds wide) {
  const std::vector<Site>& sites = workshop.sites();
  double total = 1e-9;
  for (const auto& [origin, seconds] : wide) total += seconds;
  std::vector<Ladder> saved(sites.size());
  for (size_t rung = 0; rung < level_count(sites); ++rung) {
    workshop.split().progress()("timing kernels", rung, level_count(sites));
    auto narrow = time_nodes(workshop, level(sites, rung)).value_or(wide);
    for (size_t site = 0; site < sites.size(); ++site) {
      if (rung >= sites[site].forms.size()) continue;
      double& share = saved[site].emplace_back();
      for (const Site::Member& member : sites[site].members) {
        share += (wide[member.node->origin] - narrow[member.node->origin]) / total;
      }
    }
  }
  return saved;
}

// The same, as expected across the runtimes that will load the file.
std::vector<Ladder> work_narrowed(Workshop& workshop) {
  double elements = 1;
  for (const Site& site : workshop.sites())
    elements += workshop.statistics(*site.members[0].node).elements;
  std::vector<Ladder> narrowed;
  for (const Site& site : workshop.sites()) {
    double work = 0;
    for (const Site::Member& member : site.members) {
      const analysis::Statistics& seen = workshop.statistics(*member.node);
      work +=
          (seen.multiply_adds / (workshop.multiply_adds() + 1)) + (0.05 * seen.elements / elements);
    }
    Ladder& ladder = narrowed.emplace_back();
    for (const Form& form : site.forms) {
      // uint8 weights take a slower kernel on some processors, and smoothing takes a pass of its
      // own.
      const double speed = (form.weights == Storage::kUint8 ? 0.9 : 1) * (form.smoothed ? 0.95 : 1);
      ladder.push_back(form.multiplies_narrow() ? speed * work : 0);
    }
  }
  return narrowed;
}

}  // namespace

std::vector<Ladder> weigh_sites(Workshop& workshop, const Request& request) {
  std::vector<Site>& sites = workshop.sites();
  const bool for_speed = request.to == Format::kAuto && request.goal == Goal::kSpeed;
  for (Site& site : sites) {
    if (request.to != Format::kAuto) continue;
    // Narrow arithmetic saves no bytes. int4 is no faster than int8 but for a lone row, and other
    // runtimes widen it.
    std::erase_if(site.forms, [&](const Form& form) {
      return for_speed ? form.weights == Storage::kInt4 : form.multiplies_narrow();
    });
  }
  const auto wide = for_speed ? time_nodes(workshop, level(sites, SIZE_MAX)) : std::nullopt;
  std::vector<Ladder> ladders = wide ? time_saved(workshop, *wide) : work_narrowed(workshop);
  double bytes = 1;
  for (const Site& site : sites) bytes += 4 * site.weights;
  for (size_t index = 0; index < sites.size(); ++index) {
    Site& site = sites[index];
    std::vector<std::pair<double, Form>> rungs;
    for (size_t rung = 0; rung < site.forms.size(); ++rung) {
      const Form& form = site.forms[rung];
      const double saved = site.weights * (4 - site.bytes_for_each_weight(rung)) / bytes;
      const double worth = ladders[index][rung] + (for_speed ? 0.05 * saved : saved);
      // What depends on the samples is taken only where it is needed.
      if (worth > 0) rungs.emplace_back(form.fitted ? 0.999 * worth : worth, form);
    }
    std::ranges::stable_sort(rungs, std::greater{}, &std::pair<double, Form>::first);
    site.forms.clear();
    ladders[index].clear();
    for (const auto& [worth, form] : rungs) {
      ladders[index].push_back(worth);
      site.forms.push_back(form);
    }
  }
  return ladders;
}

}  // namespace narrowcast::search
