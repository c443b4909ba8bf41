#include "narrowcast/idx.h"

#include <array>

#include "base/errors.h"
#include "base/files.h"
#include "samples/byte_order.h"
#include "samples/gzip_reader.h"

namespace narrowcast {
namespace {

constexpr std::pair<uint8_t, DType> kTypes[] = {
    {0x08, DType::kU8},  {0x09, DType::kI8},  {0x0B, DType::kI16},
    {0x0C, DType::kI32}, {0x0D, DType::kF32}, {0x0E, DType::kF64},
};

// The header is made of these.
using Word = std::array<uint8_t, 4>;

Word read_word(GzipReader& reader) {
  Word word{};
  if (reader.read(std::as_writable_bytes(std::span(word))) < std::ssize(word)) {
    fail("the IDX file is truncated within its header");
  }
  return word;
}

DType type_numbered(uint8_t number) {
  for (const auto& [code, dtype] : kTypes) {
    if (code == number) return dtype;
  }
  fail("IDX has no element type 0x{:02X}; expected 0x08, 0x09 or 0x0B to 0x0E", number);
}

Shape read_shape(GzipReader& reader, int rank) {
  Shape shape = Shape::filled(rank, 0);
  for (int64_t& size : shape) {
    for (const uint8_t byte : read_word(reader)) size = (size << 8) | byte;
  }
  return shape;
}

}  // namespace

Tensor parse_idx(std::string_view bytes) {
  if (bytes.empty()) fail("expected an IDX file, but it is empty");
  GzipReader reader(bytes);
  const Word magic = read_word(reader);
  if (magic[0] != 0 || magic[1] != 0) {
    fail("expected an IDX file, whose magic number starts with 00 00, but got {:02X} {:02X}",
         magic[0], magic[1]);
  }
  const DType dtype = type_numbered(magic[2]);
  const Shape shape = read_shape(reader, magic[3]);
  const int64_t needed = shape.elements() * size_of(dtype);
  const auto require = [&](int64_t available) {
    if (available >= needed) return;
    fail("the IDX file is truncated: {} {} takes {} bytes, but at most {} are there",
         name_of(dtype), to_string(shape), needed, available);
  };
  require(reader.most_left());
  Tensor tensor = Tensor::empty(dtype, shape);
  require(reader.read({tensor.mutable_data(), static_cast<size_t>(needed)}));
  if (std::byte extra{}; reader.read({&extra, 1}) > 0) {
    fail("the IDX file has trailing bytes after its {} {}", name_of(dtype), to_string(shape));
  }
  swap_byte_order(tensor);
  return tensor;
}

Tensor load_idx(const std::filesystem::path& path) {
  const MappedFile file = map_file(path);
  return with_context(printable(path.string()), [&] { return parse_idx(file.bytes); });
}

}  // namespace narrowcast
