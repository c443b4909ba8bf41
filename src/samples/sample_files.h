#pragma once

#include "samples/stored_array.h"

// Finds the files that hold samples, and reads them.
namespace narrowcast {

bool is_carried(const Port& port, const Feeding& feeding);

/// The inputs that every sample must hold.
std::vector<Port> required(std::vector<Port> inputs, const Feeding& feeding);

/// In order: the NumPy files and test_data_set folders in `folder` that could hold `inputs`.
std::vector<std::filesystem::path> sample_files(const std::filesystem::path& folder,
                                                const std::vector<Port>& inputs);

/// The arrays in one of those.
NamedTensors read_sample(const std::filesystem::path& path, const std::vector<Port>& inputs,
                         const Feeding& feeding);

/// The arrays in a file that may hold many samples. Large NumPy arrays are left on disk.
StoredArrays open_stack(const std::filesystem::path& path, const MappedFile& file,
                        const std::vector<Port>& inputs, const Feeding& feeding);

}  // namespace narrowcast
