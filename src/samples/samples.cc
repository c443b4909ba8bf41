#include "narrowcast/samples.h"

#include <fmt/format.h>

#include <cstring>
#include <set>

#include "base/errors.h"
#include "base/files.h"
#include "onnx_io/onnx_io.h"
#include "samples/conform.h"
#include "samples/numpy_files.h"
#include "tensor/views.h"

namespace narrowcast {
namespace {

namespace fs = std::filesystem;

bool has_extension(const fs::path& path, const char* extension) {
  return strcasecmp(path.extension().c_str(), extension) == 0;
}

NamedTensors read_numpy(const fs::path& path, const std::vector<Port>& inputs) {
  const MappedFile file = map_file(path);
  if (!has_extension(path, ".npy")) {
    return parse_npz(file.bytes, [&](const std::string& name) {
      return std::ranges::count(inputs, name, &Port::name) > 0;
    });
  }
  if (inputs.size() != 1) {
    fail("an .npy file holds one array; expected an .npz file with {}", list_names(inputs));
  }
  return {{inputs[0].name, parse_npy(file.bytes, file.owner)}};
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

bool is_test_data_set(const fs::path& path) { return fs::exists(path / "input_0.pb"); }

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

Samples::Samples(std::vector<Entry> entries, std::vector<Port> inputs)
    : entries_(std::move(entries)), inputs_(std::move(inputs)) {}

std::vector<Samples::Entry> Samples::list_folder(const fs::path& folder,
                                                 const std::vector<Port>& inputs) {
  const auto ports = std::make_shared<std::vector<Port>>(inputs);
  std::vector<Entry> entries;
  std::set<std::string> stems;
  for (const fs::path& path : is_test_data_set(folder) ? std::vector{folder} : entries_of(folder)) {
    const bool numpy = has_extension(path, ".npz") || has_extension(path, ".npy");
    if (!numpy && !is_test_data_set(path)) continue;
    const auto read = numpy ? read_numpy : read_test_data_set;
    std::string stem = path.has_stem() ? path.stem() : path.parent_path().stem();
    while (!stems.insert(stem).second) stem += "_";
    entries.push_back({printable(path.string()), stem, [=] { return read(path, *ports); }, path});
  }
  return entries;
}

Samples Samples::open(const fs::path& path, std::vector<Port> inputs) {
  const std::string label = printable(path.string());
  std::vector<Entry> entries;
  if (std::error_code unreadable; fs::is_directory(path, unreadable)) {
    entries = list_folder(path, inputs);
  } else {
    map_file(path);  // A missing file is reported without the context below, which would repeat it.
    const NamedTensors arrays = with_context(label, [&] { return read_numpy(path, inputs); });
    const std::optional<int64_t> count = count_stacked(arrays, inputs);
    if (!count) entries.push_back({label, path.stem(), [=] { return NamedTensors(arrays); }, path});
    for (int64_t index = 0; index < count.value_or(0); ++index) {
      entries.push_back({fmt::format("{}, sample {}", label, index), fmt::format("{:03}", index),
                         [arrays, index] {
                           NamedTensors sample;
                           for (const auto& [name, array] : arrays) {
                             if (array) sample[name] = selected(array, 0, index);
                           }
                           return sample;
                         },
                         path});
    }
  }
  if (entries.empty()) fail("{} holds no samples; expected .npz or .npy files", label);
  return {std::move(entries), std::move(inputs)};
}

Samples Samples::of(std::vector<NamedTensors> samples, std::vector<Port> inputs) {
  if (samples.empty()) fail("there are no samples");
  std::vector<Entry> entries;
  for (NamedTensors& sample : samples) {
    const size_t index = entries.size();
    entries.push_back({fmt::format("sample {}", index), fmt::format("{:03}", index),
                       [sample = std::move(sample)] { return sample; }});
  }
  return {std::move(entries), std::move(inputs)};
}

bool Samples::is_stored_in(const fs::path& folder) const {
  return std::ranges::any_of(entries_, [&](const Entry& entry) {
    std::error_code absent;
    return fs::equivalent(entry.file, folder / (entry.stem + ".npz"), absent);
  });
}

std::vector<Tensor> Samples::load(size_t index) const {
  return with_context(label(index), [&] { return conform(entries_[index].read(), inputs_); });
}

}  // namespace narrowcast
