#include "search/ranking.h"

#include "analysis/sensitivity.h"

namespace narrowcast::search {
namespace {

// As many samples as a fixed amount of work allows, those that no repair was fitted to first.
SampleSplit::Subset choose_samples(const Workshop& workshop) {
  constexpr double kMultiplyAdds = 5e9;
  const SampleSplit& split = workshop.split();
  const double each = (workshop.multiply_adds() + 1) / static_cast<double>(split.fitting().size());
  SampleSplit::Subset samples = split.unseen_by_repairs();
  samples.insert(samples.end(), split.for_repairs().begin(), split.for_repairs().end());
  samples.resize(
      std::min(samples.size(), static_cast<size_t>(std::clamp(kMultiplyAdds / each, 3.0, 24.0))));
  std::ranges::sort(samples);
  return samples;
}

// For each value, the site that answers for its error. A node that is no site has one only where it
// is quantised together with the node before it.
std::vector<size_t> owners_of_values(Workshop& workshop) {
  const ir::Module& module = workshop.module();
  const size_t nobody = workshop.sites().size();
  std::vector<size_t> owners(module.values.size(), nobody);
  for (size_t site = 0; site < nobody; ++site) {
    for (const Site::Member& member : workshop.sites()[site].members) {
      for (const ir::ValueId output : member.node->outputs) {
        if (output != ir::kAbsent) owners[output] = site;
      }
    }
  }
  std::vector<size_t> with_followers = owners;
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    if (node.op != ir::Op::Add || owners[node.output()] != nobody) return;
    with_followers[node.output()] = std::min(owners[node.inputs[0]], owners[node.inputs[1]]);
  });
  return with_followers;
}

Harms estimate(Workshop& workshop, const SampleSplit::Subset& samples) {
  constexpr int kProbes = 24;
  const SampleSplit& split = workshop.split();
  const std::vector<Site>& sites = workshop.sites();
  const ir::Module& module = workshop.module();
  const std::vector<size_t> owners = owners_of_values(workshop);
  const size_t levels = level_count(sites);
  analysis::TracedModules modules(module);
  for (size_t rung = 0; rung < levels; ++rung) {
    split.progress()("preparing repairs", rung, levels);
    ir::ValueIds ranked;
    for (ir::ValueId id = 0; id < std::ssize(owners); ++id) {
      if (owners[id] < sites.size() && rung < sites[owners[id]].forms.size()) ranked.push_back(id);
    }
    modules.add(workshop.make(level(sites, rung)), std::move(ranked));
  }

  analysis::Objective objective(split.loss(), split.sizes(samples));
  const int probes = std::max(3, kProbes / static_cast<int>(samples.size()));
  Harms harms(sites.size() + 1, std::vector<double>(levels));
  for (size_t done = 0; done < samples.size(); ++done) {
    split.progress()("ranking nodes", done, samples.size());
    const std::vector<Tensor> inputs = split.inputs(samples[done]);
    analysis::Trace trace(modules, inputs, inputs, split.pool());
    const auto by_value = analysis::estimate_sensitivities(trace, objective, probes);
    for (size_t rung = 0; rung < levels; ++rung) {
      for (size_t id = 0; id < owners.size(); ++id) harms[owners[id]][rung] += by_value[rung][id];
    }
  }
  harms.pop_back();
  for (size_t site = 0; site < sites.size(); ++site) {
    harms[site].resize(sites[site].forms.size());
    for (double& harm : harms[site]) harm = std::min(harm, analysis::kWorstSensitivity);
  }
  return harms;
}

}  // namespace

Harms rank_sites(Workshop& workshop, double budget) {
  constexpr double kNegligibleShare = 0.02;
  const std::vector<Site>& sites = workshop.sites();
  const SampleSplit::Subset samples = choose_samples(workshop);
  Harms harms = estimate(workshop, samples);
  for (size_t rung = 0; rung < level_count(sites); ++rung) {
    std::vector<size_t> present;
    std::vector<double> estimates;
    for (size_t site = 0; site < sites.size(); ++site) {
      if (rung >= harms[site].size()) continue;
      present.push_back(site);
      estimates.push_back(harms[site][rung]);
    }
    analysis::check_estimates(
        estimates, kNegligibleShare * budget * budget, [&](size_t first, size_t count) {
          workshop.split().progress()("checking the ranking", 0, 0);
          Plan plan = level(sites, SIZE_MAX);
          for (const size_t site : std::span(present).subspan(first, count)) plan[site] = rung;
          return workshop.split().measure(*workshop.stand_in(plan), samples).surrogate;
        });
    for (size_t i = 0; i < present.size(); ++i) harms[present[i]][rung] = estimates[i];
  }
  return harms;
}

}  // namespace narrowcast::search
