#pragma once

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
};

using TileKernel = void (*)(const Tile&);
/// By the number of rows.
using TileKernels = std::array<TileKernel, kTallTileRows + 1>;

// The kernels of the instruction set in use, for a panel of `width` columns.

const TileKernels& float_tiles(int64_t width);
/// uint8 rows and int8 weights, summed exactly in int32.
const TileKernels& byte_tiles(int64_t width);
/// The same for 7-bit weights, two of whose products cannot overflow 16 bits. That allows a faster
/// instruction on x86 without VNNI.
const TileKernels& seven_bit_tiles(int64_t width);
/// Steps of two int16 in the rows and in the weights, whose sums may wrap round.
const TileKernels& pair_tiles(int64_t width);

}  // namespace narrowcast::kernels
