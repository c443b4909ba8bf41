#include "samples/idx_samples.h"

#include <utility>

#include "base/errors.h"
#include "narrowcast/idx.h"
#include "samples/conform.h"
#include "samples/gzip_reader.h"
#include "tensor/views.h"

namespace narrowcast {
namespace {

Shape without_ones(const Shape& shape) {
  Shape kept;
  for (const int64_t size : shape) {
    if (size != 1) kept.push_back(size);
  }
  return kept;
}

// The shape in which `port` takes one item. No element moves, so channels never change places.
std::optional<Shape> fitted(const Shape& item, const Port& port) {
  if (!port.shape || port.admits(item)) return item;
  const Shape extents = without_ones(item);
  for (const Shape& core : {item, extents, Shape{item.elements()}}) {
    const int64_t ones = port.shape->size() - core.size();
    for (int64_t before = ones; before >= 0; --before) {
      const Shape shape = Shape::filled(before, 1) + core + Shape::filled(ones - before, 1);
      if (port.admits(shape)) return shape;
    }
  }
  Shape declared = *port.shape;
  std::ranges::replace(declared, kDynamic, 1);
  if (extents.size() == 1 && declared.elements() == item.elements()) return declared;
  return std::nullopt;
}

Tensor stacked(const Tensor& array, const Port& port) {
  if (array.rank() == 0 || port.admits(array.shape())) return array;
  const int64_t count = array.shape()[0];
  const Shape item = array.shape().from(1);
  if (const std::optional<Shape> shape = fitted(item, port)) {
    return reshaped(array, Shape{count} + *shape);
  }
  // A model with a fixed batch takes that many items as one sample.
  Port row = port;
  if (row.shape && !row.shape->empty()) {
    const int64_t batch = std::exchange((*row.shape)[0], 1);
    const std::optional<Shape> shape = fitted(item, row);
    if (shape && batch > 1) {
      if (count % batch != 0) fail("its {} items do not make whole batches of {}", count, batch);
      return reshaped(array, Shape{count / batch, batch} + shape->from(1));
    }
  }
  return array;
}

}  // namespace

bool is_idx(const std::filesystem::path& path, std::string_view bytes) {
  const std::string name = path.filename();
  return bytes.starts_with(std::string_view("\0\0", 2)) || is_gzip(bytes) ||
         name.find("idx") != std::string::npos || name.ends_with("ubyte");
}

NamedTensors read_idx_samples(std::string_view bytes, const std::vector<Port>& inputs) {
  const Tensor array = parse_idx(bytes);
  if (inputs.size() != 1) {
    fail("an IDX file holds one array; expected an .npz file with {}", list_names(inputs));
  }
  if (array.size() == 0) fail("it holds no samples: its shape is {}", to_string(array.shape()));
  const Port& port = inputs[0];
  const Tensor samples = stacked(array, port);
  const bool to_floats = is_float(port.dtype) && !is_float(array.dtype());
  const DType exact = size_of(array.dtype()) < 4 ? DType::kF32 : DType::kF64;
  return {{port.name, to_floats ? samples.contiguous(exact) : samples}};
}

}  // namespace narrowcast
