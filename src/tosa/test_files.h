#pragma once

#include "narrowcast/tosa_conformance.h"

// The descriptors and .npy files that Arm's reference model reads and writes.
namespace narrowcast::tosa {

/// The path for each of `ports`, in their order. Fails unless `files` names just those.
std::vector<std::filesystem::path> paths_for(const TosaTest::Files& files,
                                             const std::filesystem::path& folder,
                                             const std::vector<Port>& ports);

/// Writes a .npy file with the element type that the reference model would use.
void write_array(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace narrowcast::tosa
