#include "kernels/limits.h"

#include <chrono>

#include "base/arithmetic.h"
#include "kernels/patches.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/limits.cc"
#include <hwy/foreach_target.h>

#include "kernels/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

// Returns the number of multiply-adds.
int64_t multiply_zeros(DType type) {
  constexpr int64_t kSteps = 96;
  constexpr int64_t kTiles = 2000;
  HWY_ALIGN std::byte zeros[4 * kSteps * kPanelWidth] = {};
  HWY_ALIGN float sums[kTileRows * kPanelWidth];
  std::array<const std::byte*, kTileRows> rows{};
  rows.fill(zeros);
  const Tile tile{.rows = rows.data(),
                  .segment = Patches::kOneSegment,
                  .segment_steps = kSteps,
                  .steps = kSteps,
                  .weights = zeros,
                  .upcoming = {{zeros, 0}, {zeros, 0}},
                  .sums = sums};
  const TileKernels& kernels = (is_byte(type) ? short_sum_tiles : float_tiles)(kPanelWidth);
  for (int64_t i = 0; i < kTiles; ++i) kernels[kernels.most_rows](tile);
  return kTiles * kSteps * kernels.most_rows * kPanelWidth * 4 / size_of(type);
}

// `count` is a multiple of 256.
int32_t read_words(const int32_t* words, int64_t count, bool in_four_streams) {
  constexpr int64_t kLookAhead = 512;
  const int64_t apart = in_four_streams ? count / 4 : 16;
  VI seen[4] = {hn::Zero(kI), hn::Zero(kI), hn::Zero(kI), hn::Zero(kI)};
  for (int64_t i = 0; i < count - (3 * apart); i += in_four_streams ? 16 : 64) {
#pragma GCC unroll 4
    for (int stream = 0; stream < 4; ++stream) {
      const int32_t* line = words + i + (stream * apart);
      __builtin_prefetch(line + kLookAhead);
      for (int j = 0; j < 16; j += kLanes) seen[stream] = hn::Or(seen[stream], load(line + j));
    }
  }
  return hn::ReduceMax(kI, hn::Or(hn::Or(seen[0], seen[1]), hn::Or(seen[2], seen[3])));
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(multiply_zeros);
HWY_EXPORT(read_words);

namespace {

// Each thread runs `work`, which returns how much it has done. The best of a few tries counts.
double best_rate(ThreadPool& pool, FunctionRef<int64_t(int64_t share, int attempt)> work) {
  constexpr int kAttempts = 10;
  double best = 0;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    std::atomic<int64_t> done = 0;
    const auto start = std::chrono::steady_clock::now();
    pool.run(pool.size(), 1'000'000, [&](int64_t share, int) { done += work(share, attempt); });
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, static_cast<double>(done) / seconds.count());
  }
  return best;
}

}  // namespace

double multiply_adds_per_second(DType rows, ThreadPool& pool) {
  return best_rate(pool, [&](int64_t, int) { return NARROWCAST_DISPATCH(multiply_zeros)(rows); });
}

double bytes_per_second(int64_t bytes, ThreadPool& pool) {
  constexpr int64_t kBeyondAnyCache = 512 << 20;
  constexpr int64_t kLeastRead = 16 << 20;
  const int64_t count = round_up((std::min(bytes, kBeyondAnyCache) / 4 / pool.size()) + 1, 256);
  const Tensor words = Tensor::zeros(DType::kI32, {pool.size(), count});
  const int64_t passes = divide_up(kLeastRead, 4 * count);
  return best_rate(pool, [&](int64_t share, int attempt) {
    const int32_t* own = words.data<int32_t>() + (share * count);
    for (int64_t pass = 0; pass < passes; ++pass) {
      NARROWCAST_DISPATCH(read_words)(own, count, attempt % 2 == 0);
    }
    return 4 * count * passes;
  });
}

}  // namespace narrowcast::kernels
#endif
