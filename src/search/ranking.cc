#include "search/ranking.h"

#include <cmath>
#include <numeric>

#include "analysis/attribution.h"
#include "analysis/trace.h"
#include "narrowcast/error.h"
#include "reference/reference.h"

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
  std::vector<ir::Module> levels;
  for (size_t rung = 0; rung < level_count(sites); ++rung) {
    split.progress()("preparing repairs", rung, level_count(sites));
    levels.push_back(workshop.make(level(sites, rung)));
  }
  const std::vector<size_t> owners = owners_of_values(workshop);
  analysis::Pairing pairing(module.values.size());
  std::iota(pairing.begin(), pairing.end(), 0);
  const analysis::LossSums sizes = split.sizes(samples);
  analysis::Random random;  // NOLINT(*-random-generator-seed): a conversion must be repeatable.
  const auto precise = reference::compile_precise(module);

  Harms harms(sites.size() + 1, std::vector<double>(levels.size()));
  for (size_t done = 0; done < samples.size(); ++done) {
    split.progress()("ranking nodes", done, samples.size());
    analysis::Trace trace(*precise, module.values.size(), split.inputs(samples[done]),
                          split.pool());
    std::vector<analysis::Values> isolated;
    for (const ir::Module& narrowed : levels) {
      // Compiled anew, as a program keeps its buffers.
      const auto program = reference::compile_strict(narrowed);
      analysis::Values& values =
          isolated.emplace_back(trace.run(*program, pairing, trace.inputs(), true));
      std::erase_if(values, [&](const auto& entry) { return owners[entry.first] == sites.size(); });
    }
    const auto by_value = trace.estimate(
        isolated, [&] { return split.loss().probe(trace.outputs(), sizes, random); },
        std::max(3, kProbes / static_cast<int>(samples.size())));
    for (size_t rung = 0; rung < levels.size(); ++rung) {
      for (size_t id = 0; id < owners.size(); ++id) harms[owners[id]][rung] += by_value[rung][id];
    }
  }
  harms.pop_back();
  for (size_t site = 0; site < sites.size(); ++site) {
    harms[site].resize(sites[site].forms.size());
    for (double& harm : harms[site]) harm = std::min(harm, analysis::kWorstHarm);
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
