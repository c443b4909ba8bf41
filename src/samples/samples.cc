#include "narrowcast/samples.h"

#include <fmt/format.h>

#include <set>

#include "base/errors.h"
#include "base/files.h"
#include "narrowcast/interruption.h"
#include "samples/conform.h"
#include "samples/sample_files.h"
#include "samples/sample_folders.h"
#include "samples/stacks.h"
#include "samples/tensor_file.h"
#include "tensor/views.h"

namespace narrowcast {
namespace {

namespace fs = std::filesystem;

bool has_port(const std::vector<Port>& ports, const std::string& name) {
  return std::ranges::count(ports, name, &Port::name) > 0;
}

std::string names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names(ports.size());
  std::ranges::transform(ports, names.begin(), &Port::name);
  return list_some(names);
}

// All that a sample may hold.
std::vector<Port> with_optional(std::vector<Port> inputs, const Feeding& feeding) {
  const std::vector<Port> given = inputs;
  for (const DefaultInput& input : feeding.defaults) {
    if (!has_port(given, input.port.name)) inputs.push_back(input.port);
  }
  return inputs;
}

void check_names(std::vector<Port> inputs, const Feeding& feeding) {
  require_tensors(inputs, "input");
  inputs = with_optional(std::move(inputs), feeding);
  std::set<size_t> fed;
  const auto check = [&](const std::string& input) {
    if (!fed.insert(position_of(input, inputs, "the model has no input")).second) {
      fail("input {} is given more than one source", in_quotes(input));
    }
  };
  for (const auto& [output, input] : feeding.carry) check(input);
  for (const auto& [input, value] : feeding.fixed) check(input);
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

// For an array that has as many rows as there are samples: whether that is by chance.
bool is_one_setting(const Port& port, const Shape& shape, const Feeding& feeding) {
  const auto is_this = [&](const DefaultInput& input) { return input.port.name == port.name; };
  if (shape[0] == 1 || !port.shape || !port.admits(shape) ||
      std::ranges::none_of(feeding.defaults, is_this))
    return false;
  if ((*port.shape)[0] != kDynamic) return true;
  if (shape.size() > 1) return false;
  fail(
      "input {} has as many values as there are samples, so they may be for all of them or one for "
      "each; give each sample its own file",
      in_quotes(port.name));
}

// Sample `index` of the `count` in a stacked file. A carried input may be there just once, for the
// start, and so may one that has a default, for all.
NamedTensors unstacked(const StoredArrays& arrays, int64_t index, int64_t count,
                       const std::vector<Port>& inputs, const Feeding& feeding) {
  NamedTensors sample;
  for (const auto& [name, array] : arrays) {
    Tensor& tensor = sample[name];
    const auto port = std::ranges::find(inputs, name, &Port::name);
    if (port == inputs.end() || feeding.fixed.contains(name)) continue;
    const Shape& shape = array.elements.shape();
    const bool is_once =
        is_carried(*port, feeding)
            ? port->admits(shape)
            : !shape.empty() && (shape[0] != count || is_one_setting(*port, shape, feeding));
    tensor = !is_once && !shape.empty() && index < shape[0] ? array.row(index) : array.decoded();
  }
  return sample;
}

// Moves `sample` to `file`, and returns what reads it back.
std::function<NamedTensors()> spooled(NamedTensors sample, std::shared_ptr<TensorFile> file) {
  std::vector<std::string> names;
  std::vector<Tensor> tensors;
  for (auto& [name, tensor] : sample) {
    names.push_back(name);
    tensors.push_back(std::move(tensor));
  }
  file->push_back(tensors);
  const size_t index = file->size() - 1;
  return [names = std::move(names), file = std::move(file), index] {
    NamedTensors read;
    for (Tensor& tensor : (*file)[index]) read.emplace(names[read.size()], std::move(tensor));
    return read;
  };
}

}  // namespace

Samples::Samples(Listing listing, std::vector<Port> inputs, Feeding feeding)
    : entries_(std::move(listing.entries)),
      inputs_(std::move(inputs)),
      feeding_(std::move(feeding)),
      warnings_(std::move(listing.warnings)) {
  for (const auto& [port, value] : feeding_.defaults) {
    const bool is_given = listing.keys.contains(port.name) || feeding_.fixed.contains(port.name) ||
                          is_carried(port, feeding_);
    if (is_given && !has_port(inputs_, port.name)) inputs_.push_back(port);
  }
  std::erase_if(listing.keys, [&](const std::string& key) { return has_port(inputs_, key); });
  if (listing.keys.empty()) return;
  warnings_.push_back(fmt::format("left out the samples' {}, as only {} can be given",
                                  list_some({listing.keys.begin(), listing.keys.end()}),
                                  names_of(with_optional(inputs_, feeding_))));
}

Samples::Listing Samples::list_folder(const fs::path& folder, const std::vector<Port>& inputs,
                                      const Feeding& feeding) {
  const auto shared = std::make_shared<std::pair<std::vector<Port>, Feeding>>(inputs, feeding);
  SampleFolder found = find_samples(folder, required(inputs, feeding));
  Listing listing{.warnings = std::move(found.warnings)};
  std::set<std::string> stems;
  for (const fs::path& path : found.samples) {
    Interruption::check();
    std::string stem = path.has_stem() ? path.stem() : path.parent_path().stem();
    if (const fs::path place = path.lexically_relative(folder); place.has_parent_path()) {
      stem = place.parent_path() / stem;
      std::ranges::replace(stem, '/', '_');
    }
    while (!stems.insert(stem).second) stem += "_";
    listing.entries.push_back({printable(path.string()), stem,
                               [=] { return read_sample(path, shared->first, shared->second); },
                               path});
    for (std::string& key : keys_of(path, inputs)) listing.keys.insert(std::move(key));
  }
  return listing;
}

Samples::Listing Samples::list_file(const fs::path& path, const std::vector<Port>& inputs,
                                    const Feeding& feeding) {
  const std::string label = printable(path.string());
  const MappedFile file = map_file(path);  // Its errors name the file themselves.
  StoredArrays arrays =
      with_context(label, [&] { return open_stack(path, file, inputs, feeding); });
  Listing listing;
  NamedTensors shapes;
  for (const auto& [name, array] : arrays) {
    shapes[name] = array.elements;
    listing.keys.insert(name);
  }
  const Stacking stacking = with_context(label, [&] {
    return stacking_of(shapes, required(inputs, feeding), !feeding.carry.empty());
  });
  if (!stacking.doubt.empty()) listing.warnings.push_back(label + ": " + stacking.doubt);
  if (!stacking.count) {
    listing.entries = {{label, path.stem(), [sample = decoded(arrays)] { return sample; }, path}};
    return listing;
  }
  for (auto& [name, array] : arrays) {
    // In Fortran order each sample is spread over the whole file, so that is read just once.
    if (!array.elements.is_contiguous()) array = {array.decoded()};
  }
  const int64_t count = *stacking.count;
  const auto slice = std::make_shared<std::function<NamedTensors(int64_t)>>(
      [=](int64_t index) { return unstacked(arrays, index, count, inputs, feeding); });
  listing.entries.reserve(count);
  for (int64_t index = 0; index < count; ++index) {
    listing.entries.push_back({fmt::format("{}, sample {}", label, index),
                               fmt::format("{:03}", index), [=] { return (*slice)(index); }, path});
  }
  return listing;
}

Samples::Entry Samples::numbered(size_t number, std::function<NamedTensors()> read) {
  return {
      fmt::format("sample {}", number), fmt::format("{:03}", number), std::move(read), {}, number};
}

Samples Samples::open(const fs::path& path, std::vector<Port> inputs, Feeding feeding) {
  check_names(inputs, feeding);
  std::error_code unreadable;
  const auto list = fs::is_directory(path, unreadable) ? list_folder : list_file;
  Listing listing = list(path, with_optional(inputs, feeding), feeding);
  std::vector<Entry>& entries = listing.entries;
  if (entries.empty())
    fail("{} holds no samples; expected .npz or .npy files, or the name of one stacked file",
         printable(path.string()));
  for (size_t index = 0; index < entries.size(); ++index) entries[index].number = index;
  return {std::move(listing), std::move(inputs), std::move(feeding)};
}

Samples Samples::of(std::vector<NamedTensors> samples, std::vector<Port> inputs, Feeding feeding,
                    const std::vector<size_t>& numbers) {
  check_names(inputs, feeding);
  if (samples.empty()) fail("there are no samples");
  if (!numbers.empty() && numbers.size() != samples.size()) {
    fail("there are {} numbers for {} samples", numbers.size(), samples.size());
  }
  Listing listing;
  std::vector<Entry>& entries = listing.entries;
  for (NamedTensors& sample : samples) {
    for (const auto& [name, tensor] : sample) listing.keys.insert(name);
    const size_t number = numbers.empty() ? entries.size() : numbers[entries.size()];
    entries.push_back(numbered(number, [sample = std::move(sample)] { return sample; }));
  }
  return {std::move(listing), std::move(inputs), std::move(feeding)};
}

Samples Samples::read_once(const std::function<std::optional<NamedTensors>()>& next,
                           std::vector<Port> inputs, Feeding feeding) {
  check_names(inputs, feeding);
  Listing listing;
  std::vector<Entry>& entries = listing.entries;
  std::shared_ptr<TensorFile> file;
  int64_t bytes = 0;
  while (std::optional<NamedTensors> sample = next()) {
    for (const auto& [name, tensor] : *sample) {
      if (!tensor || is_sequence(tensor.dtype()))
        fail("sample {}: {} is not a tensor", entries.size(), in_quotes(name));
      bytes += tensor.bytes();
      listing.keys.insert(name);
    }
    if (bytes > kMostBytesInMemory && !file) file = std::make_shared<TensorFile>();
    entries.push_back(numbered(
        entries.size(),
        file ? spooled(std::move(*sample), file) : [kept = *sample] { return kept; }));
  }
  if (entries.empty()) fail("there are no samples");
  return {std::move(listing), std::move(inputs), std::move(feeding)};
}

std::pair<Samples, Samples> Samples::split(size_t count) const {
  if (is_stream()) fail("a stream cannot be split, as each of its samples follows from the last");
  const Samples none({.warnings = warnings_}, inputs_, feeding_);
  std::pair<Samples, Samples> parts{none, none};
  for (size_t index = 0; index < size(); ++index) {
    (is_picked(index, count, size()) ? parts.first : parts.second)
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

size_t fingerprint_of(std::span<const Tensor> sample) {
  size_t hash = 0;
  for (const Tensor& tensor : sample) {
    const Tensor dense = tensor.contiguous();
    for (const int64_t size : dense.shape()) hash = (31 * hash) + size;
    hash = (31 * hash) +
           std::hash<std::string_view>()({dense.data<char>(), static_cast<size_t>(dense.bytes())});
  }
  return hash;
}

std::vector<Tensor> Samples::load(size_t index) const {
  return with_context(label(index), [&] {
    NamedTensors arrays = entries_[index].read();
    for (const Port& port : inputs_) {
      if (const auto fixed = feeding_.fixed.find(port.name); fixed != feeding_.fixed.end()) {
        arrays[port.name] = filled(port, fixed->second);
      } else if (const Tensor* value = default_for(port, feeding_)) {
        arrays.try_emplace(port.name, *value);
      } else if (is_carried(port, feeding_) && !arrays.contains(port.name)) {
        arrays[port.name] = filled(port, 0);
      }
    }
    return conform(arrays, inputs_);
  });
}

}  // namespace narrowcast
