#include <fmt/format.h>

#include <charconv>

#include "base/arithmetic.h"
#include "base/errors.h"
#include "samples/numpy_files.h"
#include "tensor/views.h"

namespace narrowcast {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

bool is_in_numpy(DType dtype) { return dtype < DType::kBF16; }

// NumPy's code for a type, without the byte order.
std::string type_code(DType dtype) {
  return fmt::format("{}{}", is_in_numpy(dtype) ? name_of(dtype)[0] : 'V', size_of(dtype));
}

// The header is a Python dict. This is what follows `key` in it.
std::string_view field(std::string_view header, std::string_view key) {
  const size_t found = header.find(fmt::format("'{}':", key));
  if (found == std::string_view::npos) fail("the .npy header has no '{}'", key);
  header.remove_prefix(found + key.size() + 3);
  return header.substr(std::min(header.size(), header.find_first_not_of(' ')));
}

DType parse_type(std::string_view descriptor, DType expected) {
  const bool is_foreign = expected == DType::kBF16 || is_minifloat(expected);
  if (is_foreign && descriptor.size() > 2) {
    // ml_dtypes saves E5M2 as a float of one byte.
    const std::string_view code = descriptor.substr(2, 3);
    if (code == type_code(expected) + "'" || (expected == DType::kF8E5 && code == "f1'"))
      return expected;
  }
  for (const DType dtype : kAllDTypes) {
    if (is_in_numpy(dtype) && descriptor.size() > 2 &&
        descriptor.substr(2).starts_with(type_code(dtype) + "'")) {
      return dtype;
    }
  }
  if (descriptor.starts_with("'|O")) {
    fail("expected an array of numbers, but it holds pickled objects, which are never loaded");
  }
  fail("expected an array of numbers, but its type is {}",
       printable(descriptor.substr(0, descriptor.find(','))));
}

Shape parse_shape(std::string_view text) {
  Shape shape;
  text = text.substr(0, text.find(')'));
  if (!text.starts_with('(') || text.find_first_not_of("0123456789L, ", 1) != text.npos) {
    fail("the array's shape is not a tuple of sizes");
  }
  for (size_t at = 0; (at = text.find_first_of("0123456789", at)) != std::string_view::npos;) {
    int64_t size = 0;
    const auto [end, error] = std::from_chars(text.data() + at, text.data() + text.size(), size);
    if (error != std::errc{}) fail("the array's shape is too large");
    shape.push_back(size);
    at = end - text.data();
  }
  return shape;
}

}  // namespace

StoredArray open_npy(std::string_view bytes, std::shared_ptr<void> owner, DType expected) {
  if (bytes.size() < 12 || !bytes.starts_with(kMagic)) fail("expected a NumPy array");
  if (bytes[6] < 1 || bytes[6] > 3) {
    fail("version {} of the .npy format is not supported; expected 1 to 3", int{bytes[6]});
  }
  const size_t length_bytes = bytes[6] == 1 ? 2 : 4;
  size_t length = 0;
  std::memcpy(&length, bytes.data() + 8, length_bytes);
  const std::string_view header = bytes.substr(8 + length_bytes, length);
  if (header.size() < length) fail("the file is truncated, inside its header");
  const std::string_view data = bytes.substr(8 + length_bytes + header.size());

  const std::string_view descriptor = field(header, "descr");
  const DType dtype = parse_type(descriptor, expected);
  const Shape shape = parse_shape(field(header, "shape"));
  const int64_t element = size_of(dtype);
  if (std::ssize(data) < shape.elements() * element) {
    fail("the file is truncated: {} {} takes {} bytes, but {} are there", name_of(dtype),
         to_string(shape), shape.elements() * element, data.size());
  }
  if (data.substr(shape.elements() * element).starts_with(kMagic)) {
    fail("several arrays were saved into this one file; stack them, or give each a file");
  }
  Dims order = Dims::range(0, shape.size());
  if (field(header, "fortran_order").starts_with("True")) std::ranges::reverse(order);
  const Tensor stored = Tensor::borrow(dtype == DType::kBool ? DType::kU8 : dtype,
                                       permuted(shape, order), data.data(), std::move(owner));
  return {permuted(stored, order), dtype, descriptor[1] == '>'};
}

StoredArray open_npy(const MappedFile& file) {
  StoredArray array = open_npy(file.bytes, file.owner);
  array.file = file;
  return array;
}

Tensor parse_npy(std::string_view bytes, std::shared_ptr<void> owner, DType expected) {
  return open_npy(bytes, std::move(owner), expected).decoded();
}

std::string format_npy(const Tensor& tensor, Foreign foreign) {
  const bool as_it_is = is_in_numpy(tensor.dtype()) || foreign == Foreign::kAsBytes;
  const Tensor dense = tensor.contiguous(as_it_is ? tensor.dtype() : DType::kF32);
  std::string sizes;
  for (const int64_t size : dense.shape()) sizes += fmt::format("{},", size);
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}",
                                   type_code(dense.dtype()), sizes);
  constexpr int64_t kPrefix = 10;
  header.resize(round_up(kPrefix + std::ssize(header) + 1, 64) - kPrefix, ' ');
  header.back() = '\n';
  std::string file(kMagic);
  file += {1, 0, static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  return (file + header).append(dense.data<char>(), dense.bytes());
}

}  // namespace narrowcast
