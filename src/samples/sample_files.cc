#include "samples/sample_files.h"

#include <fmt/format.h>

#include <cstring>
#include <set>

#include "base/errors.h"
#include "base/files.h"
#include "base/function_ref.h"
#include "onnx_io/onnx_io.h"
#include "samples/conform.h"
#include "samples/idx_samples.h"
#include "samples/numpy_files.h"

namespace narrowcast {
namespace {

namespace fs = std::filesystem;

// The key of the array in np.savez(path, x).
constexpr const char* kUnnamed = "arr_0";

bool has_extension(const fs::path& path, const char* extension) {
  return strcasecmp(path.extension().c_str(), extension) == 0;
}

bool is_numpy_file(const fs::path& path) {
  std::error_code unreadable;
  return (has_extension(path, ".npz") || has_extension(path, ".npy")) &&
         !fs::is_directory(path, unreadable);
}

using Unpack = StoredArray (NpzReader::*)(const std::string&);

// An unnamed array will do where one input is `needed`. Arrays that are no input's are not read,
// and stay only for the message that an input is missing.
StoredArrays npz_arrays(const MappedFile& file, const std::vector<Port>& inputs,
                        const std::vector<Port>& needed, Unpack unpack) {
  NpzReader archive(file);
  if (needed.size() == 1 && archive.members().size() == 1 && archive.members().contains(kUnnamed))
    return {{needed[0].name, (archive.*unpack)(kUnnamed)}};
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
          "made into arrays first");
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
  for (size_t i = 0; i < inputs.size(); ++i) {
    const MappedFile file = map_file(folder / fmt::format("input_{}.pb", i));
    const auto [name, tensor] = onnx_io::parse_tensor(file.bytes);
    arrays[std::ranges::count(inputs, name, &Port::name) > 0 ? name : inputs[i].name] = tensor;
  }
  return arrays;
}

bool is_test_data_set(const fs::path& path) {
  std::error_code unreadable;
  return fs::exists(path / "input_0.pb", unreadable);
}

// Whether the array that `read` returns could be one of `inputs`.
bool could_be_input(FunctionRef<Tensor()> read, const std::vector<Port>& inputs) {
  return std::ranges::any_of(inputs, [&](const Port& port) {
    try {
      conform({{port.name, read()}}, {port});
      return true;
    } catch (const Error&) {
      return false;
    }
  });
}

// True if none of its arrays is named like an input, or could be one under a wrong name.
bool is_stray_npz(const fs::path& path, const std::vector<Port>& inputs) {
  const MappedFile file = map_file(path);
  NpzReader archive = with_context(printable(path.string()), [&] { return NpzReader(file); });
  const auto& keys = archive.members();
  const auto is_named = [&](const Port& port) { return keys.contains(port.name); };
  if (keys.empty() || keys.contains(kUnnamed) || std::ranges::any_of(inputs, is_named))
    return false;
  return std::ranges::none_of(keys, [&](const auto& entry) {
    return could_be_input([&] { return archive.read(entry.first).decoded(); }, inputs);
  });
}

// Beside .npz samples, a file that could not be one holds something else, such as labels.
void drop_strays(std::vector<fs::path>& paths, const std::vector<Port>& inputs) {
  const auto is_npz = [](const fs::path& path) {
    return has_extension(path, ".npz") && is_numpy_file(path);
  };
  std::vector<fs::path> kept = paths;
  // Files whose names differ only in their digits are a series, and one sample vouches for the
  // rest.
  std::set<std::string> series_of_samples;
  std::erase_if(kept, [&](const fs::path& path) {
    std::string series = path.filename();
    std::erase_if(series, [](char c) { return c >= '0' && c <= '9'; });
    if (!is_npz(path) || series_of_samples.contains(series)) return false;
    if (is_stray_npz(path, inputs)) return true;
    series_of_samples.insert(series);
    return false;
  });
  if (std::ranges::none_of(kept, is_npz)) return;
  std::erase_if(kept, [&](const fs::path& path) {
    if (!has_extension(path, ".npy")) return false;
    const auto read = [&] {
      const MappedFile file = map_file(path);
      return parse_npy(file.bytes, file.owner);
    };
    if (inputs.size() == 1 && could_be_input(read, inputs)) {
      fail("{} could be a sample or not, as the others are .npz files; move it, or save it as one",
           printable(path.string()));
    }
    return true;
  });
  paths = std::move(kept);
}

// Without hidden files, and with 2.npz before 10.npz.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (!entry.path().filename().string().starts_with('.')) paths.push_back(entry.path());
  }
  if (error) fail("cannot read {}: {}", printable(folder.string()), error.message());
  std::ranges::sort(paths, [](const fs::path& a, const fs::path& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
  return paths;
}

}  // namespace

bool is_carried(const Port& port, const Feeding& feeding) {
  return std::ranges::any_of(feeding.carry,
                             [&](const auto& link) { return link.second == port.name; });
}

std::vector<Port> required(std::vector<Port> inputs, const Feeding& feeding) {
  std::erase_if(inputs, [&](const Port& port) {
    return feeding.fixed.contains(port.name) || is_carried(port, feeding);
  });
  return inputs;
}

std::vector<fs::path> sample_files(const fs::path& folder, const std::vector<Port>& inputs) {
  std::vector paths = is_test_data_set(folder) ? std::vector{folder} : entries_of(folder);
  drop_strays(paths, inputs);
  std::erase_if(
      paths, [](const fs::path& path) { return !is_numpy_file(path) && !is_test_data_set(path); });
  return paths;
}

NamedTensors read_sample(const fs::path& path, const std::vector<Port>& inputs,
                         const Feeding& feeding) {
  return is_test_data_set(path)
             ? read_test_data_set(path, inputs)
             : decoded(arrays_in(path, map_file(path), inputs, feeding, &NpzReader::read));
}

StoredArrays open_stack(const fs::path& path, const MappedFile& file,
                        const std::vector<Port>& inputs, const Feeding& feeding) {
  return arrays_in(path, file, inputs, feeding, &NpzReader::spool);
}

}  // namespace narrowcast
