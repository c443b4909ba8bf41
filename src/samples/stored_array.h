#pragma once

#include "base/files.h"
#include "narrowcast/samples.h"

namespace narrowcast {

/// An array as it lies in a file. It is decoded on demand, so one row costs only its own memory.
struct StoredArray {
  /// Has the array's shape. Booleans are bytes here.
  Tensor elements;
  DType dtype = elements.dtype();
  bool is_big_endian = false;
  /// The mapping that holds `elements`, if one does.
  MappedFile file;

  /// Row-major. It shares storage where it can.
  Tensor decoded() const;
  /// A copy of the slice at `index` of the first axis. None of the file stays in memory.
  Tensor row(int64_t index) const;
};

using StoredArrays = std::map<std::string, StoredArray>;

NamedTensors decoded(const StoredArrays& arrays);

}  // namespace narrowcast
