#include <numeric>

#include "language/convert/ladder.h"
#include "language/drafts.h"
#include "language/largest.h"
#include "support.h"

namespace narrowcast::language {
namespace {

using testing::ElementsAre;

TEST(Largest, AreThoseThatSortingPutsFirst) {
  for (const int64_t size : {1, 255, 5000}) {
    const auto scores = test::random(DType::kF16, {size}).to_vector<float>();
    Tokens order(size);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, std::greater{}, [&](Token token) { return scores[token]; });
    for (const int64_t count : {1, 60, 9000}) {
      const Tokens found = find_largest(scores, count);
      ASSERT_GE(std::ssize(found), std::min(count, size));
      EXPECT_LE(std::ssize(found), (2 * count) + 4);
      EXPECT_TRUE(std::is_permutation(found.begin(), found.end(), order.begin()));
    }
  }
}

TEST(Drafts, ContinueTheLongestEarlierMatch) {
  EXPECT_THAT(draft_after(Tokens{1, 2, 3, 4, 5, 6, 7, 8, 3, 4, 5, 9, 1, 2, 3, 4, 5}),
              ElementsAre(6, 7, 8));
  EXPECT_THAT(draft_after(Tokens{1, 2, 1, 2, 1, 2, 1, 2}), ElementsAre(1, 2, 1));
  EXPECT_THAT(draft_after(Tokens{1, 2, 3, 4, 1, 2, 3}), ElementsAre(4));
  EXPECT_THAT(draft_after(Tokens{1, 2, 3, 1, 2}), ElementsAre());
  EXPECT_THAT(draft_after(Tokens{1}), ElementsAre());
}

TEST(Ladder, WidensWhereAByteRemovesMostHarm) {
  const double harms[] = {1, 8, 8};
  const int64_t sizes[] = {10, 10, 1000};
  const Ladder ladder(harms, sizes);
  EXPECT_THAT(ladder.widths(2), ElementsAre(4, 6, 4));
  EXPECT_THAT(ladder.widths(3), ElementsAre(5, 6, 4));
  EXPECT_THAT(ladder.widths(ladder.top()), ElementsAre(8, 8, 8));
  EXPECT_DOUBLE_EQ(ladder.harm(2), 1 + 0.5 + 8);
  EXPECT_EQ(ladder.rung_for(9.5), 2);
  EXPECT_EQ(ladder.rung_for(0), ladder.top());
}

}  // namespace
}  // namespace narrowcast::language
