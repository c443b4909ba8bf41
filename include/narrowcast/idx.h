#pragma once

#include <filesystem>
#include <string_view>

#include "narrowcast/tensor.h"

// IDX, the format of MNIST: one big-endian array of uint8, int8, int16, int32, float32 or float64.
// A file may be gzipped.
namespace narrowcast {

Tensor load_idx(const std::filesystem::path& path);
Tensor parse_idx(std::string_view bytes);

}  // namespace narrowcast
