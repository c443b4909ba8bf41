#include <fmt/format.h>

#include "base/arithmetic.h"
#include "base/errors.h"
#include "tosa/file.h"

namespace narrowcast::tosa {
namespace {

struct Traits {
  std::string_view name;
  DType dtype;
  int64_t bits;
};

constexpr Traits kTraits[] = {
    {"bool", DType::kBool, 8},  {"i4", DType::kI4, 4},      {"i8", DType::kI8, 8},
    {"i16", DType::kI16, 16},   {"i32", DType::kI32, 32},   {"i48", DType::kI64, 48},
    {"fp32", DType::kF32, 32},  {"fp16", DType::kF16, 16},  {"bf16", DType::kBF16, 16},
    {"shape", DType::kI64, 64}, {"fp8e4m3", DType::kF8, 8}, {"fp8e5m2", DType::kF8E5, 8},
};

const Traits& traits_of(Element element) { return kTraits[static_cast<size_t>(element) - 1]; }

// Sign-extends packed int4 or int48 to int64.
Tensor unpacked(const Shape& shape, int64_t bits, std::string_view bytes) {
  Tensor result = Tensor::empty(DType::kI64, shape);
  for (int64_t i = 0; i < result.size(); ++i) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data() + (i * bits / 8), divide_up(bits, 8));
    const int64_t above = 64 - bits;
    result.mutable_data<int64_t>()[i] =
        static_cast<int64_t>(word << (above - (i * bits % 8))) >> above;
  }
  return result;
}

}  // namespace

Element element_numbered(int64_t number) {
  if (number < 1 || number > std::ssize(kTraits)) fail("type {} is not one of TOSA 1.0", number);
  return static_cast<Element>(number);
}

std::string_view name_of(Element element) { return traits_of(element).name; }

DType dtype_of(Element element) { return traits_of(element).dtype; }

int64_t stored_bytes(Element element, const Shape& shape) {
  return divide_up(shape.elements() * traits_of(element).bits, 8);
}

Tensor read_elements(Element element, const Shape& shape, std::string_view bytes) {
  const int64_t needed = stored_bytes(element, shape);
  if (std::ssize(bytes) < needed) {
    fail("{} {} takes {} bytes, but {} are there", name_of(element), to_string(shape), needed,
         bytes.size());
  }
  const auto [name, dtype, bits] = traits_of(element);
  if (needed == 0) return Tensor::zeros(dtype, shape);
  if (bits != 8 * size_of(dtype)) return unpacked(shape, bits, bytes).contiguous(dtype);
  const DType stored = dtype == DType::kBool ? DType::kU8 : dtype;
  return Tensor::copy_of(stored, shape, bytes.data(), needed).contiguous(dtype);
}

std::string Declaration::describe() const {
  return fmt::format("{} {}", name_of(element), to_string(shape));
}

}  // namespace narrowcast::tosa
