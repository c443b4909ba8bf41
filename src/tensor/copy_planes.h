#pragma once

#include <cstdint>
#include <span>

// The vector loops behind every strided copy.
namespace narrowcast {

/// A length, and the strides of both sides in elements.
struct CopyAxis {
  int64_t size = 1;
  int64_t source = 0;
  int64_t target = 0;
};

/// There are two axes or more, the outermost in the target first. The two sides must not overlap.
void copy_planes(std::span<const CopyAxis> axes, int64_t element_size, const void* source,
                 void* target);

}  // namespace narrowcast
