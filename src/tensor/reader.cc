#include "tensor/reader.h"

#include "base/errors.h"
#include "formats/elements.h"
#include "tensor/convert_halves.h"
#include "tensor/views.h"

namespace narrowcast {
namespace {

using Converter = void (*)(const void* source, int64_t stride, void* target, int64_t count);

template <class From, class To>
void convert_run(const void* source, int64_t stride, void* target, int64_t count) {
  const auto* from = static_cast<const From*>(source);
  auto* to = static_cast<To*>(target);
  if constexpr (std::is_same_v<From, double>
                    ? is_half(kDTypeOf<To>)
                    : is_half(kDTypeOf<From>) && std::is_same_v<To, double>) {
    if (stride == 1) return convert_halves(from, to, count);
  }
  if (stride == 1) {
    std::transform(from, from + count, to, convert_element<To, From>);
  } else if (stride == 0) {
    std::fill_n(to, count, convert_element<To>(*from));
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = convert_element<To>(from[i * stride]);
  }
}

// Null for the pairs that convert through double, which is exact for them. A direct converter for
// each would be hundreds of instantiations.
Converter converter(DType from, DType to) {
  return visit_dtype(from, [to]<class From>() {
    return visit_dtype(to, []<class To>() -> Converter {
      constexpr bool kHasCode = is_code(kDTypeOf<From>) || is_code(kDTypeOf<To>);
      constexpr bool kHasDouble = std::is_same_v<From, double> || std::is_same_v<To, double>;
      if constexpr (!kHasCode || kHasDouble || std::is_same_v<From, To>) {
        return convert_run<From, To>;
      } else {
        return nullptr;
      }
    });
  });
}

void convert_by_way_of_double(DType from, const void* source, int64_t stride, DType to,
                              void* target, int64_t count) {
  constexpr int64_t kBlock = 256;
  double wide[kBlock];
  const Converter widen = converter(from, DType::kF64);
  const Converter narrow = converter(DType::kF64, to);
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t length = std::min(kBlock, count - first);
    widen(static_cast<const std::byte*>(source) + (first * stride * size_of(from)), stride, wide,
          length);
    narrow(wide, 1, static_cast<std::byte*>(target) + (first * size_of(to)), length);
  }
}

}  // namespace

Reader::Reader(const Tensor& tensor)
    : data_(tensor.data()), dtype_(tensor.dtype()), element_size_(size_of(dtype_)) {
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t size = tensor.shape()[axis];
    const int64_t stride = tensor.strides()[axis];
    if (size == 1) continue;
    if (!shape_.empty() && strides_.back() == stride * size) {
      shape_.back() *= size;
      strides_.back() = stride;
    } else {
      shape_.push_back(size);
      strides_.push_back(stride);
    }
  }
  if (shape_.empty()) {
    shape_ = {1};
    strides_ = {0};
  }
}

const void* Reader::find_run(int64_t first, int64_t count) const {
  if (strides_.back() != 1) return nullptr;
  if (shape_.size() == 1) return data_ + (first * element_size_);
  if ((first % shape_.back()) + count > shape_.back()) return nullptr;
  return data_ + (offset_at(first, shape_, strides_) * element_size_);
}

void Reader::read_into(int64_t first, int64_t count, DType dtype, void* target) const {
  if (count == 0) return;
  const Converter convert = converter(dtype_, dtype);
  const int64_t target_size = size_of(dtype);
  const int64_t last = shape_.size() - 1;
  Dims index = shape_;
  for (int64_t axis = last; axis >= 0; --axis) {
    index[axis] = first % shape_[axis];
    first /= shape_[axis];
  }
  for (auto* to = static_cast<std::byte*>(target); count > 0; advance(index, shape_)) {
    const int64_t run = std::min(count, shape_[last] - index[last]);
    const std::byte* from = data_ + (offset_of(index, strides_) * element_size_);
    if (convert) {
      convert(from, strides_[last], to, run);
    } else {
      convert_by_way_of_double(dtype_, from, strides_[last], dtype, to, run);
    }
    int64_t done = run;
    // A row that is repeated, as a bias is, is copied from what has been written so far.
    if (last > 0 && strides_[last - 1] == 0 && run == shape_[last]) {
      const int64_t total = std::min(count, run * (shape_[last - 1] - index[last - 1]));
      for (; done < total; done = std::min(2 * done, total)) {
        std::memcpy(to + (done * target_size), to, std::min(done, total - done) * target_size);
      }
      index[last - 1] = shape_[last - 1] - 1;
    }
    to += done * target_size;
    count -= done;
    index[last] = shape_[last] - 1;
  }
}

void convert_elements(DType from, const void* source, int64_t stride, DType to, void* target,
                      int64_t count) {
  if (count == 0) return;
  if (const Converter convert = converter(from, to)) {
    convert(source, stride, target, count);
  } else {
    convert_by_way_of_double(from, source, stride, to, target, count);
  }
}

template <class T>
T scalar_of(const Tensor& tensor) {
  if (tensor.size() != 1) fail("expected one value, but got shape {}", to_string(tensor.shape()));
  T value{};
  convert_elements(tensor.dtype(), tensor.data(), 0, kDTypeOf<T>, &value, 1);
  return value;
}

template bool scalar_of(const Tensor&);
template int32_t scalar_of(const Tensor&);
template int64_t scalar_of(const Tensor&);
template uint64_t scalar_of(const Tensor&);
template float scalar_of(const Tensor&);
template double scalar_of(const Tensor&);

Dims dims_of(const Tensor& tensor) {
  Dims dims = Dims::filled(tensor.size(), 0);
  Reader(tensor).read_into(0, tensor.size(), DType::kI64, dims.begin());
  return dims;
}

}  // namespace narrowcast
