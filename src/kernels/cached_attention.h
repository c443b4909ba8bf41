#pragma once

#include <limits>
#include <vector>

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

namespace narrowcast::kernels {

/// Causal attention, in which consecutive heads of queries share a head of keys and values.
struct CausalAttention {
  static constexpr int64_t kLongestHead = 512;

  int64_t query_heads = 1;
  int64_t key_heads = 1;
  int64_t head_size = 0;
  /// A score is the product times `scale`. With a cap, it is then cap * tanh(score).
  float scale = 1;
  float cap = 0;
  /// How many tokens a query sees, with its own.
  int64_t window = std::numeric_limits<int64_t>::max();

  bool operator==(const CausalAttention&) const = default;
};

/// fp32 rows, one for each token.
struct TokenRows {
  float* data = nullptr;
  int64_t stride = 0;

  float* operator[](int64_t row) const { return data + (row * stride); }
};

/// One layer's keys and values. They lie in pages that are added as they are needed and never move,
/// so a step costs what its tokens do, however long the model's context may be.
class KeyValueCache {
 public:
  /// `dtype` is fp32, fp16 or int8. For int8, each head of each token is rotated, which spreads
  /// its outliers, and gets a scale.
  KeyValueCache(const CausalAttention& attention, DType dtype);

  /// Starts to fetch the memory that storing a token at `position` writes to.
  void fetch(int64_t position) const;
  /// Stores `count` tokens from `position` on, in place of any that were there.
  void store(TokenRows keys, TokenRows values, int64_t position, int64_t count, ThreadPool& pool);

  /// For the queries of `count` stored tokens from `position` on. Each page is read once for all
  /// the heads that share it, and pages are combined in order. So a token's result has the same
  /// bits whatever tokens come with it, and on any number of threads.
  void attend(TokenRows queries, int64_t position, int64_t count, TokenRows results,
              ThreadPool& pool) const;

  /// What the kernels see.
  struct Layout {
    static constexpr int64_t kPageTokens = 256;

    CausalAttention attention;
    DType dtype = DType::kF32;
    /// Keys lie in panels of so many tokens, and values in panels of so many of their elements.
    int64_t width = 0;
    /// The head's size, in whole panels.
    int64_t padded_size = 0;
    int64_t rotation = 1;
    /// Random, for the rotation.
    std::vector<float> signs;
    /// Each holds, head by head, the keys' scales, the values' scales, the keys and the values.
    std::vector<Tensor> pages;
  };

 private:
  Layout layout_;
};

}  // namespace narrowcast::kernels
