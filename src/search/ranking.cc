#include "search/ranking.h"

#include <numeric>

#include "analysis/sensitivity.h"

namespace narrowcast::search {
namespace {

// How many runs of the model a fixed amount of work allows.
int affordable(const SampleSplit& split, double multiply_adds, int fewest, int most) {
  return static_cast<int>(
      std::clamp<double>(multiply_adds / (split.multiply_adds() + 1), fewest, most));
}

// For each value, the group that answers for its error. A node that is no group has one only where
// it is quantised together with the nodes before it, and then it is the last of theirs.
std::vector<size_t> owners_of_values(SearchSpace& space) {
  const ir::Module& module = space.module();
  const size_t nobody = space.groups().size();
  std::vector<size_t> owners(module.values.size(), nobody);
  for (size_t group = 0; group < nobody; ++group) {
    for (const NodeGroup::Member& member : space.groups()[group].members) {
      for (const ir::ValueId output : member.node->outputs) {
        if (output != ir::kAbsent) owners[output] = group;
      }
    }
  }
  const Assignments narrowest =
      space.completed(assignments_of(space.groups(), uniform_plan(space.groups(), 0)));
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    const auto found = narrowest.find(analysis::key_of(node));
    if (found == narrowest.end() || !found->second.recipe.is_quantized()) return;
    size_t& owner = owners[found->first];
    if (owner != nobody) return;
    for (const ir::ValueId input : node.inputs) {
      const size_t before = input == ir::kAbsent ? nobody : owners[input];
      if (before != nobody && (owner == nobody || before > owner)) owner = before;
    }
  });
  return owners;
}

Sensitivities estimate(SearchSpace& space, const SampleSplit::Subset& samples) {
  const SampleSplit& split = space.split();
  const std::vector<NodeGroup>& groups = space.groups();
  const ir::Module& module = space.module();
  const std::vector<size_t> owners = owners_of_values(space);
  const size_t levels = most_candidates(groups);
  analysis::TracedModules modules(module, reference::Sums::kSingle);
  for (size_t candidate = 0; candidate < levels; ++candidate) {
    split.progress()("preparing repairs", candidate, levels);
    ir::ValueIds ranked;
    for (ir::ValueId id = 0; id < std::ssize(owners); ++id) {
      if (owners[id] < groups.size() && candidate < groups[owners[id]].candidates.size())
        ranked.push_back(id);
    }
    modules.add(space.quantized(assignments_of(groups, uniform_plan(groups, candidate))),
                std::move(ranked));
  }

  analysis::Objective objective(split.loss(), split.sizes(samples));
  // Twelve probes in all tell a sensitivity within 40%, and sensitivities span many decades.
  const int probes =
      std::max(3, affordable(split, 1e11, 12, 24) / static_cast<int>(samples.size()));
  Sensitivities sensitivities(groups.size() + 1, std::vector<double>(levels));
  for (size_t done = 0; done < samples.size(); ++done) {
    split.progress()("ranking nodes", done, samples.size());
    const std::vector<Tensor> inputs = split.inputs(samples[done]);
    analysis::Trace trace(modules, inputs, inputs, split.pool());
    const auto by_value = analysis::estimate_sensitivities(trace, objective, probes);
    for (size_t candidate = 0; candidate < levels; ++candidate) {
      for (size_t id = 0; id < owners.size(); ++id)
        sensitivities[owners[id]][candidate] += by_value[candidate][id];
    }
  }
  sensitivities.pop_back();
  for (size_t group = 0; group < groups.size(); ++group) {
    sensitivities[group].resize(groups[group].candidates.size());
    for (double& sensitivity : sensitivities[group])
      sensitivity = std::min(sensitivity, analysis::kWorstSensitivity);
  }
  return sensitivities;
}

}  // namespace

Sensitivities rank_candidates(SearchSpace& space, double budget) {
  constexpr double kNegligibleShare = 0.02;
  const std::vector<NodeGroup>& groups = space.groups();
  const double allowed = surrogate_within(budget, space.measure(uniform_plan(groups, 0)),
                                          space.split().loss().exponent());
  const SampleSplit::Ranking ranking =
      space.split().for_ranking(affordable(space.split(), 5e9, 3, 24));
  Sensitivities sensitivities = estimate(space, ranking.traced);
  const analysis::Checking checking{.negligible = kNegligibleShare * allowed,
                                    .tolerance = ranking.tolerance};
  const auto measure = [&](const Plan& plan) {
    return space.split().surrogate(*space.simulation(plan), ranking.checked);
  };
  std::optional<double> least;
  for (size_t candidate = 0; candidate < most_candidates(groups); ++candidate) {
    std::vector<size_t> present;
    std::vector<double> estimates;
    for (size_t group = 0; group < groups.size(); ++group) {
      if (candidate >= sensitivities[group].size()) continue;
      present.push_back(group);
      estimates.push_back(sensitivities[group][candidate]);
    }
    analysis::check_estimates(estimates, checking, [&](size_t first, size_t count) {
      space.split().progress()("checking the ranking", 0, 0);
      Plan plan = widest_plan(groups);
      for (const size_t group : std::span(present).subspan(first, count)) plan[group] = candidate;
      const double measured = measure(plan);
      const std::span expected = std::span(estimates).subspan(first, count);
      if (measured <= checking.tolerance * std::reduce(expected.begin(), expected.end()))
        return measured;
      // A target without fp32, or an original that is narrow, has an error that is no candidate's.
      if (!least) least = std::min(measure(widest_plan(groups)), analysis::kWorstSensitivity);
      return measured - *least;
    });
    for (size_t i = 0; i < present.size(); ++i) sensitivities[present[i]][candidate] = estimates[i];
  }
  return sensitivities;
}

}  // namespace narrowcast::search
