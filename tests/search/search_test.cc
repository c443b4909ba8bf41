#include "search/search.h"

#include <cmath>
#include <set>

#include "support.h"

namespace narrowcast::search {
namespace {

// Groups whose errors, given for each candidate, add up in squares. New samples show `surprise`
// times as much.
struct World {
  std::vector<Gains> gains;
  std::vector<std::vector<double>> errors;
  double surprise = 1;
  double luck = 1;  // What the fitted samples show of the error.
  double bias = 1;  // Of the ranking, in squared errors.
  double tolerance = 0;
  int rankings = 0;
  std::set<Plan> measured;

  double error(const Plan& plan) const {
    double squared = 0;
    for (size_t group = 0; group < plan.size(); ++group) {
      if (plan[group] < errors[group].size()) squared += std::pow(errors[group][plan[group]], 2);
    }
    return std::sqrt(squared);
  }

  std::optional<Plan> solve(double budget) {
    const auto rank = [&] {
      ++rankings;
      Sensitivities squares = errors;
      for (auto& group : squares) {
        for (double& square : group) square *= bias * square;
      }
      return squares;
    };
    return search(gains, budget,
                  {rank,
                   [&](const Plan& plan) {
                     measured.insert(plan);
                     const double shown = luck * error(plan);
                     return Measurement{shown, shown, shown * shown};
                   },
                   [&](const Plan& plan) { return surprise * error(plan) <= budget; }, 0.5, false,
                   tolerance});
  }
};

TEST(Search, RanksNothingWhenEverythingFits) {
  World world{{{0.5}, {0.5}}, {{1}, {1}}};
  EXPECT_EQ(world.solve(2), (Plan{0, 0}));
  EXPECT_EQ(world.rankings, 0);
}

TEST(Search, WidensOnlyAsFarAsItMust) {
  World world{{{0.5, 0.45, 0.1}, {0.5}}, {{10, 1, 0.5}, {1}}};
  EXPECT_EQ(world.solve(2), (Plan{1, 0}));
}

TEST(Search, GivesUpTheGroupThatGainsLeast) {
  World world{{{0.7}, {0.3}}, {{1}, {1}}};
  EXPECT_EQ(world.solve(1.2), (Plan{0, 1}));
}

TEST(Search, DoesNotTrustAPlanThatFitsOnlyByLuck) {
  World world{{{0.4}, {0.35}, {0.25}}, {{1}, {1}, {1}}, 0, 0.7};
  EXPECT_EQ(world.solve(1.1), (Plan{0, 1, 1}));
}

TEST(Search, WidensFurtherWhenHeldOutSamplesMissTheBudget) {
  World world{{{0.4}, {0.3}, {0.3}}, {{0.1}, {0.9}, {0.1}}, 2};
  EXPECT_EQ(world.solve(1), (Plan{0, 1, 0}));
}

// Group i of 200 has a squared error of i + 1, and all gain the same.
World many_groups() {
  World world;
  for (int i = 0; i < 200; ++i) {
    world.gains.push_back({0.005});
    world.errors.push_back({std::sqrt(i + 1)});
  }
  return world;
}

TEST(Search, FindsTheBestPlanInFewTries) {
  for (const double bias : {1.0, 0.3}) {
    World world = many_groups();
    world.bias = bias;
    // The first 140 add up to 9870, and one more would make 10011.
    EXPECT_EQ(std::ranges::count(world.solve(100).value_or(Plan{}), 0), 140);
    EXPECT_LE(world.measured.size(), 4);
  }
}

TEST(Search, GivesUpLittleForItsTolerance) {
  World world = many_groups();
  world.tolerance = 0.015;
  EXPECT_GE(std::ranges::count(world.solve(100).value_or(Plan{}), 0), 137);
}

TEST(Search, ToleranceNeverLeavesNothing) {
  World world{.gains = {{0.999}, {0.001}}, .errors = {{1000}, {0.1}}, .tolerance = 0.015};
  EXPECT_EQ(world.solve(1), (Plan{1, 0}));
}

TEST(Search, SaysWhenNothingCanBeNarrowed) {
  World world{{{0.5}, {0.5}}, {{3}, {4}}};
  EXPECT_EQ(world.solve(1), std::nullopt);
}

}  // namespace
}  // namespace narrowcast::search
