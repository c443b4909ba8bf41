#include "samples/stored_array.h"

#include "samples/byte_order.h"
#include "tensor/paging.h"
#include "tensor/views.h"

namespace narrowcast {

Tensor StoredArray::decoded() const {
  if (!is_big_endian) return elements ? elements.contiguous(dtype) : elements;
  const Tensor swapped = elements.clone();
  swap_byte_order(swapped);
  return swapped.contiguous(dtype);
}

Tensor StoredArray::row(int64_t index) const {
  const StoredArray copy{selected(elements, 0, index).clone(), dtype, is_big_endian};
  // All of them, as the system also maps the neighbours of each page that is read.
  release_file_pages(file);
  return copy.decoded();
}

NamedTensors decoded(const StoredArrays& arrays) {
  NamedTensors tensors;
  for (const auto& [name, array] : arrays) tensors[name] = array.decoded();
  return tensors;
}

}  // namespace narrowcast
