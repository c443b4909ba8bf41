#include "search/gain.h"

#include "search/costs.h"

namespace narrowcast::search {
namespace {

enum class Coarseness : uint8_t { kInt16, kWeightsOnly, kEightBits, kFewBits };

// Rounding activations to 8 bits loses more than rounding weights, unless those get only a few.
Coarseness coarseness(const Recipe& recipe) {
  constexpr int kFewBits = 6;
  if (recipe.weights.bits <= kFewBits) return Coarseness::kFewBits;
  if (recipe.activations.is_integer() && recipe.activations.bits == 16) return Coarseness::kInt16;
  return recipe.multiplies_narrow() ? Coarseness::kEightBits : Coarseness::kWeightsOnly;
}

bool is_finer(const Recipe& a, const Recipe& b) {
  Recipe with_other_weights = a;
  with_other_weights.weights = b.weights;
  return coarseness(a) < coarseness(b) ||
         (a.multiplies_narrow() && with_other_weights == b && a.weights.bits > b.weights.bits);
}

// Whether a candidate that saves this much time is no faster than a finer one, or than the
// fallback.
bool is_outdone(const NodeGroup& group, const Gains& saved, size_t candidate) {
  const Recipe& recipe = group.candidates[candidate];
  for (size_t other = 0; other < saved.size(); ++other) {
    if (is_finer(group.candidates[other], recipe) && saved[other] >= saved[candidate] &&
        (saved[other] > 0 || coarseness(recipe) != Coarseness::kWeightsOnly))
      return true;
  }
  return coarseness(recipe) != Coarseness::kWeightsOnly && saved[candidate] <= 0;
}

// The shares of the model's time that are saved.
std::vector<Gains> time_saved(SearchSpace& space, runtime::CostModel model) {
  const std::vector<std::vector<double>> costs = estimate_costs(space, model);
  double total = 1e-9;
  for (const std::vector<double>& group : costs) total += group.back();
  std::vector<Gains> saved;
  for (const std::vector<double>& group : costs) {
    Gains& shares = saved.emplace_back(group.begin(), group.end() - 1);
    for (double& share : shares) share = (group.back() - share) / total;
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
  const runtime::CostModel model = for_speed ? space.target().cost_model() : nullptr;
  std::vector<Gains> gains = model ? time_saved(space, model) : work_narrowed(space);
  // The search gives up a little gain for much accuracy, even where the budget does not ask for it.
  // Time counts for so much that this cannot leave the result slower than a named format's, and
  // size only decides between candidates that are about as fast.
  const double worth_of_time = for_speed ? 5 : 1;
  const double worth_of_size = for_speed ? 0.1 : 1;

  double bytes = 1;
  for (const NodeGroup& group : groups) bytes += kFp32.bytes() * group.weights;
  for (size_t index = 0; index < groups.size(); ++index) {
    NodeGroup& group = groups[index];
    const double widest_bytes = group.bytes_per_weight(group.candidates.size());
    std::vector<std::pair<double, Recipe>> ranked;
    for (size_t candidate = 0; candidate < group.candidates.size(); ++candidate) {
      if (for_speed && is_outdone(group, gains[index], candidate)) continue;
      const Recipe& recipe = group.candidates[candidate];
      const double saved =
          group.weights * (widest_bytes - group.bytes_per_weight(candidate)) / bytes;
      const double gain = (worth_of_time * gains[index][candidate]) + (worth_of_size * saved);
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
