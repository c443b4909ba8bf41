#pragma once

#include "ir/module.h"

namespace narrowcast::test {

struct RandomGraph {
  ir::Module module;
  /// On these, each motif's result is finite and of modest size.
  std::vector<Tensor> inputs;
};

/// A valid model of up to a dozen motifs, some of them dead or repeated. One build of the tests
/// always makes the same from the same seed.
RandomGraph random_graph(uint64_t seed);

}  // namespace narrowcast::test
