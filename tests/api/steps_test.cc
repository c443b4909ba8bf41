#include "api/steps.h"

#include <gmock/gmock.h>

namespace narrowcast {
namespace {

TEST(Steps, AreCountedOnceEachAndTheEstimateNeverGoesBack) {
  std::vector<std::string> stages;
  std::vector<size_t> estimates;
  const Progress progress = in_steps(
      [&](std::string_view stage, size_t done, size_t total) {
        if (stages.empty() || stages.back() != stage) stages.emplace_back(stage);
        estimates.push_back(100 * done / total);
      },
      kConversionSteps);
  for (const char* stage :
       {"computing the FP64 reference", "checking held-out samples", "trying plans", "trying plans",
        "checking held-out samples", "timing"}) {
    for (size_t done = 0; done < 4; ++done) progress(stage, done, 4);
  }
  EXPECT_THAT(stages, testing::ElementsAre(
                          "step 1 of 6, computing the FP64 reference",
                          "step 1 of 6, checking held-out samples", "step 2 of 6, trying plans",
                          "step 5 of 6, checking held-out samples", "step 6 of 6, timing"));
  EXPECT_TRUE(std::ranges::is_sorted(estimates));
  EXPECT_EQ(estimates.front(), 0);
  EXPECT_EQ(estimates.back(), 99);
}

}  // namespace
}  // namespace narrowcast
