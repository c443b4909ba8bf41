#include "onnx_io/tensors.h"

#include <onnx/onnx_pb.h>

#include <bit>
#include <charconv>

#include "base/arithmetic.h"
#include "base/errors.h"
#include "onnx_io/onnx_io.h"
#include "tensor/paging.h"

namespace narrowcast::onnx_io {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian bytes");

void check_size(DType dtype, const Shape& shape, int64_t bytes) {
  const int64_t needed = stored_bytes(dtype, shape);
  if (bytes != needed) {
    fail("{} {} takes {} bytes, but {} are stored", name_of(dtype), to_string(shape), needed,
         bytes);
  }
}

// Several to a byte, the first in the low bits.
Tensor unpack(DType dtype, const Shape& shape, std::string_view bytes) {
  const int bits = packed_bits(dtype);
  const Tensor codes = Tensor::empty(dtype, shape);
  const std::span elements(codes.mutable_data<uint8_t>(), codes.size());
  for (size_t at = 0; uint8_t& element : elements) {
    element = (static_cast<uint8_t>(bytes[at / 8]) >> (at % 8)) & ((1 << bits) - 1);
    at += bits;
  }
  return codes;
}

Tensor pack(const Tensor& codes) {
  const int bits = packed_bits(codes.dtype());
  const Tensor bytes = Tensor::zeros(DType::kU8, {stored_bytes(codes.dtype(), codes.shape())});
  auto* packed = bytes.mutable_data<uint8_t>();
  for (size_t at = 0; const uint8_t element : std::span(codes.data<uint8_t>(), codes.size())) {
    packed[at / 8] |= (element & ((1 << bits) - 1)) << (at % 8);
    at += bits;
  }
  return bytes;
}

// The unsigned type in which the typed fields hold the bits of `dtype`, or else `dtype`.
DType field_type(DType dtype) {
  if (is_code(dtype)) return DType::kU8;
  return is_half(dtype) ? DType::kU16 : dtype;
}

// A stored bool may be any byte.
Tensor from_bytes(DType dtype, const Shape& shape, std::string_view bytes,
                  std::shared_ptr<void> owner) {
  check_size(dtype, shape, std::ssize(bytes));
  if (packed_bits(dtype) > 0) return unpack(dtype, shape, bytes);
  const DType stored = dtype == DType::kBool ? DType::kU8 : dtype;
  return Tensor::borrow(stored, shape, bytes.data(), std::move(owner)).contiguous(dtype);
}

template <class Field>
Tensor from_field(DType dtype, const Shape& shape, const Field& field) {
  if (field.size() != shape.elements()) {
    fail("shape {} has {} elements, but {} are stored", to_string(shape), shape.elements(),
         field.size());
  }
  const Tensor stored = Tensor::borrow(kDTypeOf<typename Field::value_type>, shape, field.data());
  const Tensor typed = stored.contiguous(field_type(dtype));
  return Tensor::copy_of(dtype, shape, typed.data(), typed.bytes());
}

template <class Field>
void to_field(const Tensor& tensor, Field& field) {
  const Tensor numbers = Tensor::borrow(field_type(tensor.dtype()), tensor.shape(), tensor.data());
  const auto values = numbers.to_vector<typename Field::value_type>();
  field.Add(values.begin(), values.end());
}

int64_t parse_size(const std::string& text) {
  int64_t size = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, size).ptr != end || size < 0) {
    fail("{} is not an offset or a length", in_quotes(text));
  }
  return size;
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
         folder.end();
}

}  // namespace

int64_t stored_bytes(DType dtype, const Shape& shape) {
  const int bits = packed_bits(dtype);
  return bits > 0 ? divide_up(shape.elements(), 8 / bits) : shape.elements() * size_of(dtype);
}

Tensor TensorReader::read(onnx::TensorProto& proto) {
  if (const auto found = given_.find(proto.name()); found != given_.end()) return found->second;
  const DType dtype = ir::dtype_numbered(proto.data_type());
  const Shape shape(proto.dims().begin(), proto.dims().end());
  for (const int64_t size : shape) {
    if (size < 0) fail("a dimension cannot be {}", size);
  }
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    return read_external(proto, dtype, shape);
  }
  if (const auto found = raw_data_.find(&proto); found != raw_data_.end()) {
    // Copy the data, as the model's file may be overwritten while it is in use.
    const Tensor bytes = own_pages(
        Tensor::borrow(DType::kU8, {std::ssize(found->second)}, found->second.data(), mapping_));
    return from_bytes(dtype, shape, {bytes.data<char>(), found->second.size()},
                      std::make_shared<Tensor>(bytes));
  }
  if (proto.has_raw_data()) {
    const auto bytes = std::make_shared<std::string>(std::move(*proto.mutable_raw_data()));
    return from_bytes(dtype, shape, *bytes, bytes);
  }
  if (dtype == DType::kF32) return from_field(dtype, shape, proto.float_data());
  if (dtype == DType::kF64) return from_field(dtype, shape, proto.double_data());
  if (dtype == DType::kI64) return from_field(dtype, shape, proto.int64_data());
  if (dtype == DType::kU32 || dtype == DType::kU64) {
    return from_field(dtype, shape, proto.uint64_data());
  }
  if (packed_bits(dtype) > 0) {
    return from_bytes(dtype, shape,
                      std::string(proto.int32_data().begin(), proto.int32_data().end()), nullptr);
  }
  return from_field(dtype, shape, proto.int32_data());
}

Tensor TensorReader::read_external(const onnx::TensorProto& proto, DType dtype,
                                   const Shape& shape) {
  std::string location;
  int64_t offset = 0;
  int64_t length = stored_bytes(dtype, shape);
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_size(entry.value());
    if (entry.key() == "length") length = parse_size(entry.value());
  }
  const MappedFile& file = external_file(location);
  if (length > std::ssize(file.bytes) - offset) {
    fail("{} is too short: expected {} bytes from offset {}, but it holds {}", in_quotes(location),
         length, offset, file.bytes.size());
  }
  external_bytes_ += length;
  const std::string_view bytes = file.bytes.substr(offset, length);
  Tensor tensor = from_bytes(dtype, shape, bytes, file.owner);
  // If it had to be unpacked or aligned, it is a copy.
  release_pages(Tensor::borrow(DType::kU8, {length}, bytes.data(), file.owner));
  return tensor;
}

const MappedFile& TensorReader::external_file(const std::string& location) {
  if (const auto found = files_.find(location); found != files_.end()) return found->second;
  if (!model_path_) fail("its data is in {}, so load the model by path", in_quotes(location));
  const fs::path relative(location);
  const fs::path folder = fs::absolute(*model_path_).parent_path();
  const fs::path file = fs::weakly_canonical(folder / relative);
  // In Hugging Face's cache the model and its data are both links into one folder of blobs.
  const bool contained = is_inside(file, fs::canonical(folder)) ||
                         is_inside(file, fs::canonical(*model_path_).parent_path());
  if (relative.is_absolute() || std::ranges::count(relative, "..") > 0 || !contained) {
    fail("external data {} must be a relative path that does not lead outside the model's folder",
         in_quotes(location));
  }
  const MappedFile& mapped = files_[location] = map_file(folder / relative);
  allow_release(mapped);
  return mapped;
}

std::vector<std::string> TensorReader::files() const {
  if (!model_path_) return {};
  const fs::path model = fs::absolute(*model_path_);
  std::vector<std::string> paths{model};
  for (const auto& [location, file] : files_) paths.push_back(model.parent_path() / location);
  return paths;
}

Tensor as_stored(const Tensor& tensor) {
  return packed_bits(tensor.dtype()) > 0 ? pack(tensor.contiguous()) : tensor.contiguous();
}

void write_type(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(static_cast<int32_t>(tensor.dtype()));
  for (const int64_t size : tensor.shape()) proto.add_dims(size);
}

void write_tensor(const Tensor& tensor, onnx::TensorProto& proto, bool as_numbers) {
  const DType dtype = tensor.dtype();
  const Tensor dense = as_stored(tensor);
  write_type(tensor, proto);
  if (!as_numbers) {
    proto.mutable_raw_data()->assign(dense.data<char>(), dense.bytes());
  } else if (dtype == DType::kF32) {
    to_field(dense, *proto.mutable_float_data());
  } else if (dtype == DType::kF64) {
    to_field(dense, *proto.mutable_double_data());
  } else if (dtype == DType::kI64) {
    to_field(dense, *proto.mutable_int64_data());
  } else if (dtype == DType::kU32 || dtype == DType::kU64) {
    to_field(dense, *proto.mutable_uint64_data());
  } else {
    to_field(dense, *proto.mutable_int32_data());
  }
}

}  // namespace narrowcast::onnx_io
