#pragma once

#include "samples/stored_array.h"

// Reads the files that hold samples.
namespace narrowcast {

/// The key of the array in np.savez(path, x).
inline constexpr const char* kUnnamedKey = "arr_0";

/// In either case.
bool has_extension(const std::filesystem::path& path, const char* extension);
bool is_numpy_file(const std::filesystem::path& path);
bool is_test_data_set(const std::filesystem::path& path);

bool is_carried(const Port& port, const Feeding& feeding);
/// Null if it has none.
const Tensor* default_for(const Port& port, const Feeding& feeding);

/// The inputs that every sample must hold.
std::vector<Port> required(std::vector<Port> inputs, const Feeding& feeding);

/// The names that a sample gives its arrays.
std::vector<std::string> keys_of(const std::filesystem::path& path,
                                 const std::vector<Port>& inputs);

/// The arrays in a NumPy file or a test_data_set folder.
NamedTensors read_sample(const std::filesystem::path& path, const std::vector<Port>& inputs,
                         const Feeding& feeding);

/// The arrays in a file that may hold many samples. Large NumPy arrays are left on disk.
StoredArrays open_stack(const std::filesystem::path& path, const MappedFile& file,
                        const std::vector<Port>& inputs, const Feeding& feeding);

}  // namespace narrowcast
