#pragma once

#include "narrowcast/samples.h"

namespace narrowcast {

/// How the arrays of one file are read.
struct Stacking {
  /// The samples that are stacked on a leading axis. Nothing if the file is a single sample.
  std::optional<int64_t> count;
  /// Empty unless the file could also have been meant the other way.
  std::string doubt;
};

/// A stream's samples are its steps, so its file is a stack whatever its first axis is called.
Stacking stacking_of(const NamedTensors& arrays, const std::vector<Port>& inputs,
                     bool is_stream = false);

}  // namespace narrowcast
