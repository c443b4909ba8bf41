#pragma once

#include "ops/expansion.h"

namespace narrowcast::ops {

/// How a tensor lies in memory, from one of oneDNN's tags. The letters name its axes, outermost
/// first, and `x` stands for the others. A capital is an axis cut into the blocks that follow:
/// "axb" is channels-last, and "aBx16b" is [a][b / 16][x...][16], padded with zeros.
class Layout {
 public:
  /// Also takes an image's tags, such as nhwc and nChw16c. Fails if the tag is malformed.
  explicit Layout(std::string_view given);

  bool fits(int64_t rank) const;
  /// The shape of the row-major array that holds a tensor of `shape`.
  Shape stored_shape(const Shape& shape) const;
  /// The tensor of `shape` that `stored` holds. It costs no copy unless there are blocks.
  Term read(Term stored, const Shape& shape) const;
  /// The array that holds `x`, whose shape must be known.
  Term write(Term x) const;

 private:
  // Each axis split into its blocks, in the order of the axes; and where those lie in memory.
  struct Split {
    Shape padded;
    Shape pieces;
    Dims order;
  };
  Split split(const Shape& shape) const;

  std::string tag_;
  std::string letters_;
  // The axis and size of each.
  std::vector<std::pair<int64_t, int64_t>> blocks_;
};

}  // namespace narrowcast::ops
