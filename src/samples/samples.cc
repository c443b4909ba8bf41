#include "narrowcast/samples.h"

#include <fmt/format.h>

#include <set>

#include "base/errors.h"
#include "base/files.h"
#include "samples/conform.h"
#include "samples/sample_files.h"
#include "tensor/views.h"

namespace narrowcast {
namespace {

namespace fs = std::filesystem;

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

}  // namespace

Samples::Samples(std::vector<Entry> entries, std::vector<Port> inputs, Feeding feeding)
    : entries_(std::move(entries)), inputs_(std::move(inputs)), feeding_(std::move(feeding)) {}

std::vector<Samples::Entry> Samples::list_folder(const fs::path& folder,
                                                 const std::vector<Port>& inputs,
                                                 const Feeding& feeding) {
  const auto shared = std::make_shared<std::pair<std::vector<Port>, Feeding>>(inputs, feeding);
  std::vector<Entry> entries;
  std::set<std::string> stems;
  for (const fs::path& path : sample_files(folder, required(inputs, feeding))) {
    std::string stem = path.has_stem() ? path.stem() : path.parent_path().stem();
    while (!stems.insert(stem).second) stem += "_";
    entries.push_back({printable(path.string()), stem,
                       [=] { return read_sample(path, shared->first, shared->second); }, path});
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
        with_context(label, [&] { return read_sample(path, inputs, feeding); });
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

size_t Samples::fingerprint(size_t index) const {
  size_t hash = 0;
  for (const Tensor& tensor : load(index)) {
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
      } else if (is_carried(port, feeding_) && !arrays.contains(port.name)) {
        arrays[port.name] = filled(port, 0);
      }
    }
    return conform(arrays, inputs_);
  });
}

}  // namespace narrowcast
