#include "narrowcast/samples.h"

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
#include "tensor/views.h"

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

bool is_carried(const Port& port, const Feeding& feeding) {
  return std::ranges::any_of(feeding.carry,
                             [&](const auto& link) { return link.second == port.name; });
}

void check_names(const std::vector<Port>& inputs, const Feeding& feeding) {
  require_tensors(inputs, "input");
  std::set<size_t> fed;
  const auto check = [&](const std::string& input) {
    if (!fed.insert(position_of(input, inputs, "the model has no input")).second) {
      fail("input {} is given more than one source", in_quotes(input));
    }
  };
  for (const auto& [output, input] : feeding.carry) check(input);
  for (const auto& [input, value] : feeding.fixed) check(input);
}

// The inputs that every sample must hold.
std::vector<Port> required(std::vector<Port> inputs, const Feeding& feeding) {
  std::erase_if(inputs, [&](const Port& port) {
    return feeding.fixed.contains(port.name) || is_carried(port, feeding);
  });
  return inputs;
}

// Dynamic dimensions are one.
Tensor filled(const Port& port, double value) {
  Shape shape = port.shape.value_or(Shape{});
  std::ranges::replace(shape, kDynamic, 1);
  const Tensor element = Tensor::scalar(value).contiguous(port.dtype);
  if (!is_float(port.dtype) && element.to_vector<double>()[0] != value) {
    fail("input {} is {}, which cannot hold {}", in_quotes(port.name), name_of(port.dtype), value);
  }
  return broadcast_to(element, shape).contiguous();
}

// Sample `index` of a stacked file. A carried input may be there just once, for the start.
NamedTensors unstacked(NamedTensors arrays, int64_t index, const std::vector<Port>& inputs,
                       const Feeding& feeding) {
  for (const Port& port : inputs) {
    const auto found = arrays.find(port.name);
    if (found == arrays.end() || feeding.fixed.contains(port.name)) continue;
    Tensor& array = found->second;
    const bool is_start = is_carried(port, feeding) && port.admits(array.shape());
    if (!is_start && array.rank() > 0 && index < array.shape()[0])
      array = selected(array, 0, index);
  }
  return arrays;
}

// An unnamed array will do where one input is `needed`.
NamedTensors parse_sample_npz(std::string_view bytes, const std::vector<Port>& inputs,
                              const std::vector<Port>& needed) {
  const auto is_input = [&](const std::string& name) {
    return std::ranges::count(inputs, name, &Port::name) > 0;
  };
  NamedTensors arrays = parse_npz(bytes, is_input);
  if (needed.size() != 1 || arrays.size() != 1 || !arrays.contains(kUnnamed)) return arrays;
  return {{needed[0].name, parse_npz(bytes, [](const std::string&) { return true; })[kUnnamed]}};
}

NamedTensors read_arrays(const fs::path& path, const std::vector<Port>& inputs,
                         const Feeding& feeding) {
  const MappedFile file = map_file(path);
  const std::vector<Port> needed = required(inputs, feeding);
  if (!file.bytes.starts_with("\x93NUMPY")) {
    if (!is_numpy_file(path) && is_idx(path, file.bytes))
      return read_idx_samples(file.bytes, needed);
    if (file.bytes.starts_with("PK") || !has_extension(path, ".npy"))
      return parse_sample_npz(file.bytes, inputs, needed);
  }
  if (needed.size() != 1) {
    fail("an .npy file holds one array; expected an .npz file with {}", list_names(needed));
  }
  return {{needed[0].name, parse_npy(file.bytes, file.owner)}};
}

// Its tensors go by their names, or by position where the model has no such input.
NamedTensors read_test_data_set(const fs::path& folder, const std::vector<Port>& inputs,
                                const Feeding&) {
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
  const NamedTensors keys = with_context(printable(path.string()), [&] {
    return parse_npz(file.bytes, [](const std::string&) { return false; });
  });
  const auto is_named = [&](const Port& port) { return keys.contains(port.name); };
  if (keys.empty() || keys.contains(kUnnamed) || std::ranges::any_of(inputs, is_named))
    return false;
  return std::ranges::none_of(keys, [&](const auto& entry) {
    const auto is_it = [&](const std::string& key) { return key == entry.first; };
    return could_be_input([&] { return parse_npz(file.bytes, is_it)[entry.first]; }, inputs);
  });
}

// Beside .npz samples, a file that could not be one holds something else, such as labels.
void drop_strays(std::vector<fs::path>& paths, const std::vector<Port>& inputs) {
  const auto is_npz = [](const fs::path& path) {
    return has_extension(path, ".npz") && is_numpy_file(path);
  };
  std::vector<fs::path> kept = paths;
  std::erase_if(kept,
                [&](const fs::path& path) { return is_npz(path) && is_stray_npz(path, inputs); });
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

Samples::Samples(std::vector<Entry> entries, std::vector<Port> inputs, Feeding feeding)
    : entries_(std::move(entries)), inputs_(std::move(inputs)), feeding_(std::move(feeding)) {}

std::vector<Samples::Entry> Samples::list_folder(const fs::path& folder,
                                                 const std::vector<Port>& inputs,
                                                 const Feeding& feeding) {
  const auto shared = std::make_shared<std::pair<std::vector<Port>, Feeding>>(inputs, feeding);
  std::vector<Entry> entries;
  std::set<std::string> stems;
  std::vector paths = is_test_data_set(folder) ? std::vector{folder} : entries_of(folder);
  drop_strays(paths, required(inputs, feeding));
  for (const fs::path& path : paths) {
    const bool numpy = is_numpy_file(path);
    if (!numpy && !is_test_data_set(path)) continue;
    const auto read = numpy ? read_arrays : read_test_data_set;
    std::string stem = path.has_stem() ? path.stem() : path.parent_path().stem();
    while (!stems.insert(stem).second) stem += "_";
    entries.push_back({printable(path.string()), stem,
                       [=] { return read(path, shared->first, shared->second); }, path});
  }
  return entries;
}

Samples Samples::open(const fs::path& path, std::vector<Port> inputs, Feeding feeding) {
  check_names(inputs, feeding);
  const std::string label = printable(path.string());
  std::vector<Entry> entries;
  if (std::error_code unreadable; fs::is_directory(path, unreadable)) {
    entries = list_folder(path, inputs, feeding);
  } else {
    map_file(path);  // A missing file is reported without the context below, which would repeat it.
    const NamedTensors arrays =
        with_context(label, [&] { return read_arrays(path, inputs, feeding); });
    const std::optional<int64_t> count =
        with_context(label, [&] { return count_stacked(arrays, required(inputs, feeding)); });
    if (!count) entries.push_back({label, path.stem(), [=] { return NamedTensors(arrays); }, path});
    const auto slice = std::make_shared<std::function<NamedTensors(int64_t)>>(
        [=](int64_t index) { return unstacked(arrays, index, inputs, feeding); });
    for (int64_t index = 0; index < count.value_or(0); ++index) {
      entries.push_back({fmt::format("{}, sample {}", label, index), fmt::format("{:03}", index),
                         [=] { return (*slice)(index); }, path});
    }
  }
  if (entries.empty())
    fail("{} holds no samples; expected .npz or .npy files, or the name of one stacked file",
         label);
  for (size_t index = 0; index < entries.size(); ++index) entries[index].number = index;
  return {std::move(entries), std::move(inputs), std::move(feeding)};
}

Samples Samples::of(std::vector<NamedTensors> samples, std::vector<Port> inputs, Feeding feeding,
                    const std::vector<size_t>& numbers) {
  check_names(inputs, feeding);
  if (samples.empty()) fail("there are no samples");
  if (!numbers.empty() && numbers.size() != samples.size()) {
    fail("there are {} numbers for {} samples", numbers.size(), samples.size());
  }
  std::vector<Entry> entries;
  for (NamedTensors& sample : samples) {
    const size_t number = numbers.empty() ? entries.size() : numbers[entries.size()];
    entries.push_back({fmt::format("sample {}", number),
                       fmt::format("{:03}", number),
                       [sample = std::move(sample)] { return sample; },
                       {},
                       number});
  }
  return {std::move(entries), std::move(inputs), std::move(feeding)};
}

std::pair<Samples, Samples> Samples::split(size_t count) const {
  if (is_stream()) fail("a stream cannot be split, as each of its samples follows from the last");
  std::pair<Samples, Samples> parts{{{}, inputs_, feeding_}, {{}, inputs_, feeding_}};
  for (size_t index = 0; index < size(); ++index) {
    (index * count % size() < count ? parts.first : parts.second)
        .entries_.push_back(entries_[index]);
  }
  return parts;
}

std::vector<fs::path> Samples::files() const {
  std::vector<fs::path> files;
  for (const Entry& entry : entries_) {
    if (!entry.file.empty() && (files.empty() || files.back() != entry.file))
      files.push_back(entry.file);
  }
  return files;
}

std::vector<Tensor> Samples::load(size_t index) const {
  return with_context(label(index), [&] {
    NamedTensors arrays = entries_[index].read();
    for (const Port& port : inputs_) {
      if (const auto fixed = feeding_.fixed.find(port.name); fixed != feeding_.fixed.end()) {
        arrays[port.name] = filled(port, fixed->second);
      } else if (is_carried(port, feeding_) && !arrays.contains(port.name)) {
        arrays[port.name] = filled(port, 0);
      }
    }
    return conform(arrays, inputs_);
  });
}

}  // namespace narrowcast
