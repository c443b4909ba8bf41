#include "narrowcast/shape.h"

#include "base/errors.h"

namespace narrowcast {

Dims Dims::filled(int64_t count, int64_t value) {
  Dims dims;
  if (count > kMaxRank) refuse_rank();
  dims.values_.fill(value);
  dims.size_ = std::max<int64_t>(count, 0);
  return dims;
}

Dims Dims::range(int64_t first, int64_t last) {
  Dims dims;
  for (; first < last; ++first) dims.push_back(first);
  return dims;
}

int64_t Dims::elements() const {
  // Far above any real tensor, and low enough that a size times a stride or a pad cannot overflow.
  constexpr int64_t kMostElements = int64_t{1} << 38;
  int64_t product = 1;
  bool dynamic = false;
  bool zero = false;
  for (const int64_t size : *this) {
    dynamic |= size < 0;
    zero |= size == 0;
    if (size > 0 && (__builtin_mul_overflow(product, size, &product) || product > kMostElements)) {
      fail("a tensor of shape {} is too large; the limit is 2^38 elements", to_string(*this));
    }
  }
  if (zero) return 0;
  return dynamic ? kDynamic : product;
}

void Dims::refuse_rank() { fail("tensors of more than {} dimensions are not supported", kMaxRank); }

std::string to_string(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) {
    if (!text.empty()) text += ", ";
    text += size == kDynamic ? "?" : std::to_string(size);
  }
  return "[" + text + "]";
}

}  // namespace narrowcast
