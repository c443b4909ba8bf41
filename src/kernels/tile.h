#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

// A tile is a few rows of a product times one panel of its weights.
namespace narrowcast::kernels {

// A narrow panel needs this many rows, or each sum would wait for its last addition.
inline constexpr int kTallTileRows = 8;

/// Memory that will be needed next, and how far each step moves on in it.
struct Stream {
  const std::byte* data;
  int64_t step;
};

/// The commonest Epilogue, which a tile applies to its sums while they are in registers. It is for
/// one panel of fp32 results, and its arithmetic is the Finisher's.
struct TileEnding {
  const float* scales;
  const float* bias;
  /// Taken from integer sums.
  const int32_t* offsets;
  /// These two may be null.
  const float* row_scales;
  const float* residual;
  int64_t residual_stride;
  float* result;
  int64_t result_stride;
  float low;
  float high;
  /// The columns in the last vector. That is a whole one unless kMasksAreFree.
  int64_t last_lanes;
};

struct Tile {
  /// One more than are in use may be read.
  const std::byte* const* rows;
  /// The segment of the first step, and that step's place in it.
  const int64_t* segment;
  int64_t place;
  int64_t segment_steps;
  int64_t steps;
  const std::byte* weights;
  /// As in Panels.
  int64_t block;
  Stream upcoming[2];
  /// Row by row, with room for one more. Integer sums are stored as their bits.
  float* sums;
  bool accumulate;
  /// For a kernel that reads several panels side by side.
  int64_t panel_bytes;
  /// Unless it is null, the sums are not stored: they become the results of these rows.
  const TileEnding* ending;
  int64_t first_row;
  int64_t last_row;
};

using TileKernel = void (*)(const Tile&);

struct TileKernels {
  std::array<TileKernel, kTallTileRows + 1> by_rows;
  int64_t most_rows;
  /// They multiply the rows' codes less this.
  int32_t row_offset;

  TileKernel operator[](int64_t rows) const { return by_rows[rows]; }

  /// How many of the rows that are `left` the next tile takes. A few tiles of five in place of six
  /// spare a last one that is too short to keep the multipliers busy.
  int64_t next_rows(int64_t left) const {
    const int64_t short_by = most_rows == 6 ? (6 - (left % 6)) % 6 : 0;
    return short_by > 0 && left >= 5 * short_by ? 5 : std::min(left, most_rows);
  }
};

// The kernels of the instruction set in use, for a panel of `width` columns.

const TileKernels& float_tiles(int64_t width);
/// uint8 rows and int8 weights, summed exactly in int32.
const TileKernels& byte_tiles(int64_t width);
/// The same for 7-bit weights, two of whose products cannot overflow 16 bits. That allows faster
/// instructions where there is none for dot products.
const TileKernels& seven_bit_tiles(int64_t width);
/// The same again, for weights that keep to formats/short_sums.h, and runs of an even number of
/// steps.
const TileKernels& short_sum_tiles(int64_t width);
/// Steps of two int16 in the rows and in the weights, whose sums may wrap round.
const TileKernels& pair_tiles(int64_t width);
/// Steps of two bf16, summed in fp32. Faster than floats only with has_bf16_products().
const TileKernels& bf16_tiles(int64_t width);

}  // namespace narrowcast::kernels
