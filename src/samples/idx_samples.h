#pragma once

#include <string_view>

#include "narrowcast/samples.h"

namespace narrowcast {

/// True for a file that starts like an IDX file or is named like one, and not like a NumPy file.
bool is_idx(const std::filesystem::path& path, std::string_view bytes);

/// The array of an IDX file, as stacked samples for the only one of `inputs`. Such files come as
/// they are, so they are fitted further than others: integers become floats of the same value, and
/// an image gains axes of size one, or is flattened or unflattened.
NamedTensors read_idx_samples(std::string_view bytes, const std::vector<Port>& inputs);

}  // namespace narrowcast
