#pragma once

#include "analysis/calibration.h"

namespace narrowcast::search {

/// Whether `node` is one of the network's own layers: a product that sums many terms, unlike the
/// outer product of positions and frequencies. One that no sample reaches is taken for a layer.
bool is_layer(const ir::Node& node, const analysis::Calibration& calibration);

/// By analysis::key_of: the nodes that compute with positions or lengths, from where those are
/// counted to where they are bounded again. Short samples cannot show what narrowing these does to
/// a long sequence: fp16 counts only to 2,048, and bf16 to 256.
std::vector<bool> find_counting_nodes(const ir::Module& module,
                                      const analysis::Calibration& calibration);

}  // namespace narrowcast::search
