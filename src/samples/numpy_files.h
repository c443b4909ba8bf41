#pragma once

#include <string_view>

#include "narrowcast/samples.h"

namespace narrowcast {

/// Reads the .npy format, in either byte order and either memory order. `owner` keeps `bytes`
/// alive. Elements that NumPy knows only as bytes are taken for `expected`, if it has their size.
Tensor parse_npy(std::string_view bytes, std::shared_ptr<void> owner,
                 DType expected = DType::kNone);

/// How to write a type that NumPy lacks.
enum class Foreign : uint8_t { kAsFloats, kAsBytes };
std::string format_npy(const Tensor& tensor, Foreign foreign = Foreign::kAsFloats);

/// The arrays of an .npz file. One that is not `wanted` is not read, and is an absent Tensor.
NamedTensors parse_npz(std::string_view bytes,
                       const std::function<bool(const std::string&)>& wanted);

}  // namespace narrowcast
