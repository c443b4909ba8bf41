#include "tosa/test_files.h"

#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/files.h"
#include "samples/conform.h"
#include "samples/numpy_files.h"
#include "tensor/views.h"

namespace narrowcast::tosa {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

bool asks_for_bounds(const json& descriptor) {
  const json::json_pointer stated("/test_requirements/bounds_file_required");
  if (descriptor.contains(stated)) return descriptor[stated];
  // Older descriptors say so only by how they are to be checked.
  return std::ranges::any_of(
      descriptor.value(json::json_pointer("/meta/compliance/tensors"), json::object()),
      [](const json& tensor) {
        const std::string mode = tensor.value("mode", "");
        return mode == "DOT_PRODUCT" || mode == "ABS_ERROR" || mode == "FP_SPECIAL";
      });
}

Tensor with_same_bits(const Tensor& array, DType dtype) {
  const Tensor dense = array.contiguous();
  return Tensor::copy_of(dtype, dense.shape(), dense.data(), dense.bytes());
}

// TOSA's integers have no sign of their own, and E5M2 is stored as unsigned bytes.
Tensor read_array(const fs::path& path, const Port& port) {
  const MappedFile file = map_file(path);
  return with_context(printable(path.string()), [&] {
    Tensor array = parse_npy(file.bytes, file.owner, port.dtype);
    const bool is_bits = array.dtype() == DType::kU8
                             ? port.dtype == DType::kI8 || is_minifloat(port.dtype)
                             : array.dtype() == DType::kU16 && port.dtype == DType::kI16;
    if (is_bits) array = with_same_bits(array, port.dtype);
    // The reference model reads the elements, whatever the shape.
    if (port.shape && port.shape->elements() == array.size()) array = reshaped(array, *port.shape);
    return conform({{port.name, array}}, {port})[0].clone();
  });
}

}  // namespace

std::vector<fs::path> paths_for(const TosaTest::Files& files, const fs::path& folder,
                                const std::vector<Port>& ports) {
  if (files.names.size() != files.paths.size())
    fail("there are {} names for {} files", files.names.size(), files.paths.size());
  for (const std::string& name : files.names) position_of(name, ports, "there is a file for");
  std::vector<fs::path> paths;
  for (const Port& port : ports) {
    const auto found = std::ranges::find(files.names, port.name);
    if (found == files.names.end()) fail("there is no file for {}", in_quotes(port.name));
    paths.push_back(folder / files.paths[found - files.names.begin()]);
  }
  return paths;
}

void write_array(const fs::path& path, const Tensor& tensor) {
  Tensor stored = tensor;
  if (tensor.dtype() == DType::kF8E5) stored = with_same_bits(tensor, DType::kU8);
  if (tensor.dtype() == DType::kI4) stored = tensor.contiguous(DType::kI8);
  replace_file(path, format_npy(stored, Foreign::kAsBytes));
}

}  // namespace narrowcast::tosa

namespace narrowcast {

namespace fs = std::filesystem;

NamedTensors TosaTest::Files::read(const fs::path& folder, const std::vector<Port>& ports) const {
  const std::vector<fs::path> ordered = tosa::paths_for(*this, folder, ports);
  NamedTensors tensors;
  for (size_t i = 0; i < ports.size(); ++i)
    tensors[ports[i].name] = tosa::read_array(ordered[i], ports[i]);
  return tensors;
}

TosaTest TosaTest::read(const fs::path& descriptor) {
  const MappedFile file = map_file(descriptor);
  try {
    const auto fields = nlohmann::json::parse(file.bytes);
    const auto files = [&](const std::string& kind) {
      const std::vector<std::string> none;
      return Files{fields.value(kind + "_name", none), fields.value(kind + "_file", none)};
    };
    return {descriptor.has_parent_path() ? descriptor.parent_path() : ".",
            fields.value("tosa_file", ""),
            files("ifm"),
            files("ofm"),
            files("variable"),
            tosa::asks_for_bounds(fields),
            descriptor};
  } catch (const nlohmann::json::exception& error) {
    fail("{}: expected a test descriptor: {}", printable(descriptor.string()),
         printable(error.what()));
  }
}

}  // namespace narrowcast
