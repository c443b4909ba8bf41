#include "search/gain.h"

namespace narrowcast::search {
namespace {

std::optional<runtime::NodeSeconds> time_nodes(SearchSpace& space, const Plan& plan) {
  return backend_of(space.target())
      .time_nodes(space.make(plan), space.split().inputs(0), space.split().pool());
}

// The shares of the model's time that are saved.
std::vector<Gains> time_saved(SearchSpace& space, runtime::NodeSeconds widest) {
  const std::vector<NodeGroup>& groups = space.groups();
  double total = 1e-9;
  for (const auto& [origin, seconds] : widest) total += seconds;
  std::vector<Gains> saved(groups.size());
  for (size_t candidate = 0; candidate < most_candidates(groups); ++candidate) {
    space.split().progress()("timing kernels", candidate, most_candidates(groups));
    auto narrow = time_nodes(space, uniform_plan(groups, candidate)).value_or(widest);
    for (size_t index = 0; index < groups.size(); ++index) {
      if (candidate >= groups[index].candidates.size()) continue;
      double& share = saved[index].emplace_back();
      for (const NodeGroup::Member& member : groups[index].members) {
        share += (widest[member.node->origin] - narrow[member.node->origin]) / total;
      }
    }
  }
  return saved;
}

// The same, as the target expects it.
std::vector<Gains> work_narrowed(SearchSpace& space) {
  constexpr double kElementwiseShare = 0.05;
  double elements = 1;
  for (const NodeGroup& group : space.groups()) {
    elements += space.statistics(*group.members[0].node).elements;
  }
  std::vector<Gains> narrowed;
  for (const NodeGroup& group : space.groups()) {
    double work = 0;
    for (const NodeGroup::Member& member : group.members) {
      const analysis::Statistics& seen = space.statistics(*member.node);
      work += (seen.multiply_adds / (space.multiply_adds() + 1)) +
              (kElementwiseShare * seen.elements / elements);
    }
    const double given = space.target().speed_gain(group.members[0].offer.fallback);
    Gains& gains = narrowed.emplace_back();
    for (const Recipe& recipe : group.candidates) {
      gains.push_back((space.target().speed_gain(recipe) - given) * work);
    }
  }
  return narrowed;
}

}  // namespace

std::vector<Gains> weigh_candidates(SearchSpace& space, const Request& request) {
  std::vector<NodeGroup>& groups = space.groups();
  const bool for_speed = request.to == Format::kAuto && request.goal == Goal::kSpeed;
  const auto widest = for_speed ? time_nodes(space, widest_plan(groups)) : std::nullopt;
  std::vector<Gains> gains = widest ? time_saved(space, *widest) : work_narrowed(space);

  double bytes = 1;
  for (const NodeGroup& group : groups) bytes += kFp32.bytes() * group.weights;
  for (size_t index = 0; index < groups.size(); ++index) {
    NodeGroup& group = groups[index];
    const double widest_bytes = group.bytes_per_weight(group.candidates.size());
    std::vector<std::pair<double, Recipe>> ranked;
    for (size_t candidate = 0; candidate < group.candidates.size(); ++candidate) {
      const Recipe& recipe = group.candidates[candidate];
      const double saved =
          group.weights * (widest_bytes - group.bytes_per_weight(candidate)) / bytes;
      const double gain = gains[index][candidate] + (for_speed ? 0.05 * saved : saved);
      // What depends on the samples is taken only where it is needed.
      if (gain > 0) ranked.emplace_back(recipe.is_repaired() ? 0.999 * gain : gain, recipe);
    }
    std::ranges::stable_sort(ranked, std::greater{}, &std::pair<double, Recipe>::first);
    group.candidates.clear();
    gains[index].clear();
    for (const auto& [gain, recipe] : ranked) {
      gains[index].push_back(gain);
      group.candidates.push_back(recipe);
    }
  }
  return gains;
}

}  // namespace narrowcast::search
