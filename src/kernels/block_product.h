#pragma once

#include <span>

#include "base/thread_pool.h"
#include "kernels/block_matrix.h"

// Products of int8 rows and a BlockMatrix. Each block is summed exactly in integers, and the blocks
// are added in order, so a row's result has the same bits whatever rows come with it.
namespace narrowcast::kernels {

/// One block of a row.
struct RowBlock {
  int8_t codes[kBlockLength];
  /// NaN if any element is not finite.
  float scale;
  /// Of the values that the codes stand for.
  float sum;
};

/// The kernels may read, and then ignore, the rows up to a multiple of this.
inline constexpr int64_t kRowsInBlockTile = 4;

/// Zeros fill the last block.
void round_to_blocks(const float* row, int64_t length, RowBlock* to);

struct BlockProduct {
  const BlockMatrix* weights = nullptr;
  /// One for each column, or null.
  const float* bias = nullptr;
  float* result = nullptr;
  int64_t result_stride = 0;
};

/// Multiplies `count` rows, which lie one after another, by each of several matrices.
void multiply(const RowBlock* rows, int64_t count, std::span<const BlockProduct> products,
              ThreadPool& pool);

/// Sets only some `columns` of one row's result.
void multiply_columns(const RowBlock* row, const BlockCodes& weights, const float* bias,
                      std::span<const int32_t> columns, float* result);

}  // namespace narrowcast::kernels
