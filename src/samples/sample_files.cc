#include "samples/sample_files.h"

#include <fmt/format.h>

#include <cstring>

#include "base/errors.h"
#include "base/files.h"
#include "onnx_io/onnx_io.h"
#include "samples/conform.h"
#include "samples/idx_samples.h"
#include "samples/numpy_files.h"

namespace narrowcast {
namespace {

namespace fs = std::filesystem;

using Unpack = StoredArray (NpzReader::*)(const std::string&);

// An unnamed array will do where one input is `needed`. Arrays that are no input's are not read,
// and stay only for the message that an input is missing.
StoredArrays npz_arrays(const MappedFile& file, const std::vector<Port>& inputs,
                        const std::vector<Port>& needed, Unpack unpack) {
  NpzReader archive(file);
  if (needed.size() == 1 && archive.members().size() == 1 &&
      archive.members().contains(kUnnamedKey))
    return {{needed[0].name, (archive.*unpack)(kUnnamedKey)}};
  StoredArrays arrays;
  for (const auto& [key, index] : archive.members()) {
    const bool is_input = std::ranges::count(inputs, key, &Port::name) > 0;
    arrays[key] = is_input ? (archive.*unpack)(key) : StoredArray{};
  }
  return arrays;
}

StoredArrays arrays_in(const fs::path& path, const MappedFile& file,
                       const std::vector<Port>& inputs, const Feeding& feeding, Unpack unpack) {
  const std::vector<Port> needed = required(inputs, feeding);
  if (!file.bytes.starts_with("\x93NUMPY")) {
    if (!is_numpy_file(path) && is_idx(path, file.bytes)) {
      const auto [name, array] = *read_idx_samples(file.bytes, needed).begin();
      return {{name, {array}}};
    }
    if (!file.bytes.starts_with("PK") && !is_numpy_file(path)) {
      fail(
          "expected a NumPy .npz or .npy file, an IDX file or a folder; text and images must be "
          "made into arrays first, unless the model is given as a language model's folder");
    }
    if (file.bytes.starts_with("PK") || !has_extension(path, ".npy"))
      return npz_arrays(file, inputs, needed, unpack);
  }
  if (needed.size() != 1) {
    fail("an .npy file holds one array; expected an .npz file with {}", list_names(needed));
  }
  return {{needed[0].name, open_npy(file)}};
}

// Its tensors go by their names, or by position where the model has no such input.
NamedTensors read_test_data_set(const fs::path& folder, const std::vector<Port>& inputs) {
  NamedTensors arrays;
  std::error_code unreadable;
  for (size_t i = 0;; ++i) {
    const fs::path path = folder / fmt::format("input_{}.pb", i);
    if (!fs::exists(path, unreadable)) return arrays;
    const MappedFile file = map_file(path);
    const auto [name, tensor] = onnx_io::parse_tensor(file.bytes);
    const std::string by_position = i < inputs.size() ? inputs[i].name : path.filename().string();
    arrays[std::ranges::count(inputs, name, &Port::name) > 0 ? name : by_position] = tensor;
  }
}

}  // namespace

bool has_extension(const fs::path& path, const char* extension) {
  return strcasecmp(path.extension().c_str(), extension) == 0;
}

bool is_numpy_file(const fs::path& path) {
  std::error_code unreadable;
  return (has_extension(path, ".npz") || has_extension(path, ".npy")) &&
         !fs::is_directory(path, unreadable);
}

bool is_test_data_set(const fs::path& path) {
  std::error_code unreadable;
  return fs::exists(path / "input_0.pb", unreadable);
}

bool is_carried(const Port& port, const Feeding& feeding) {
  return std::ranges::any_of(feeding.carry,
                             [&](const auto& link) { return link.second == port.name; });
}

const Tensor* default_for(const Port& port, const Feeding& feeding) {
  const auto found = std::ranges::find_if(
      feeding.defaults, [&](const DefaultInput& input) { return input.port.name == port.name; });
  return found == feeding.defaults.end() ? nullptr : &found->value;
}

std::vector<Port> required(std::vector<Port> inputs, const Feeding& feeding) {
  std::erase_if(inputs, [&](const Port& port) {
    return feeding.fixed.contains(port.name) || is_carried(port, feeding) ||
           default_for(port, feeding);
  });
  return inputs;
}

NamedTensors read_sample(const fs::path& path, const std::vector<Port>& inputs,
                         const Feeding& feeding) {
  return is_test_data_set(path)
             ? read_test_data_set(path, inputs)
             : decoded(arrays_in(path, map_file(path), inputs, feeding, &NpzReader::read));
}

std::vector<std::string> keys_of(const fs::path& path, const std::vector<Port>& inputs) {
  std::vector<std::string> keys;
  try {
    if (is_test_data_set(path)) {
      for (const auto& [key, tensor] : read_test_data_set(path, inputs)) keys.push_back(key);
    } else if (const MappedFile file = map_file(path); file.bytes.starts_with("PK")) {
      const NpzReader archive(file);
      for (const auto& [key, index] : archive.members()) keys.push_back(key);
      if (keys.size() == 1 && keys[0] == kUnnamedKey) keys.clear();
    }
  } catch (const Error&) {
    return {};  // Reading the sample will say what is wrong with it.
  }
  return keys;
}

StoredArrays open_stack(const fs::path& path, const MappedFile& file,
                        const std::vector<Port>& inputs, const Feeding& feeding) {
  return arrays_in(path, file, inputs, feeding, &NpzReader::spool);
}

}  // namespace narrowcast
