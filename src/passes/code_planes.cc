#include "passes/code_planes.h"

#include <cmath>

#include "tensor/paging.h"

namespace narrowcast::passes {
namespace {

constexpr int64_t kByteValues = 256;

// The `Width` bits from `lowest` up of each code, with the first code in a byte's low bits.
template <int Width>
Tensor pack_plane(const Tensor& codes, int lowest) {
  constexpr int kInByte = 8 / Width;
  Tensor plane = Tensor::empty(DType::kU8, {codes.size() / kInByte});
  const auto* __restrict from = codes.data<uint8_t>();
  for (uint8_t& to : std::span(plane.mutable_data<uint8_t>(), plane.size())) {
    unsigned byte = 0;
    for (int i = 0; i < kInByte; ++i) byte |= ((from[i] >> lowest) % (1U << Width)) << (i * Width);
    to = byte;
    from += kInByte;
  }
  return plane;
}

// The highest plane holds the sign.
Tensor plane_table(int width, int lowest, bool is_highest) {
  Tensor table = Tensor::empty(DType::kF32, {kByteValues, 8 / width});
  auto* entry = table.mutable_data<float>();
  for (int byte = 0; byte < kByteValues; ++byte) {
    for (int shift = 0; shift < 8; shift += width) {
      int part = (byte >> shift) % (1 << width);
      if (is_highest && part >= 1 << (width - 1)) part -= 1 << width;
      *entry++ = static_cast<float>(part * (1 << lowest));
    }
  }
  return table;
}

struct CodePlane {
  Tensor bytes;
  Tensor table;
};

// False unless `value` is a sum of vectors of `count` elements that are looked up.
bool find_planes(const Rewriter& rw, ValueId value, int64_t count, std::vector<CodePlane>& planes) {
  constexpr size_t kMostPlanes = 3;
  const Module& module = rw.module();
  while (value != kAbsent && planes.size() < kMostPlanes) {
    const Node* sum = rw.producer(value, Op::Add);
    const Node* flat = rw.producer(sum ? sum->inputs[1] : value, Op::Reshape);
    const Node* lookup = flat ? rw.producer(flat->inputs[0], Op::Gather) : nullptr;
    const Node* cast = lookup ? rw.producer(lookup->inputs[1], Op::Cast) : nullptr;
    const Tensor* bytes = cast ? module.constant(cast->inputs[0]) : nullptr;
    const Tensor* table = bytes ? module.constant(lookup->inputs[0]) : nullptr;
    if (!table || bytes->dtype() != DType::kU8 || bytes->size() == 0 ||
        table->dtype() != DType::kF32 || module.shape(flat->output()) != Shape{count} ||
        table->shape() != Shape{kByteValues, count / bytes->size()} ||
        lookup->attributes.integer("axis", 0) != 0) {
      return false;
    }
    planes.push_back({bytes->contiguous(), table->contiguous()});
    value = sum ? sum->inputs[0] : kAbsent;
  }
  return value == kAbsent && planes.size() > 1;
}

bool are_sums_bytes(std::span<const CodePlane> planes) {
  float least = 0;
  float most = 0;
  for (const CodePlane& plane : planes) {
    const int64_t in_byte = plane.table.shape()[1];
    const std::span entries(plane.table.data<float>(), plane.table.size());
    if ((in_byte != 2 && in_byte != 4 && in_byte != 8) ||
        std::ranges::any_of(entries, [](float x) { return x != std::floor(x); })) {
      return false;
    }
    least += std::min(std::ranges::min(entries), 0.0F);
    most += std::max(std::ranges::max(entries), 0.0F);
  }
  return least >= INT8_MIN && most <= INT8_MAX;
}

template <int InByte>
void add_plane(const CodePlane& plane, int8_t* __restrict codes) {
  const std::vector<int8_t> table = plane.table.to_vector<int8_t>();
  const auto* bytes = plane.bytes.data<uint8_t>();
  constexpr int64_t kRun = 64;  // Looked up first, so that the sums vectorise.
  for (int64_t left = plane.bytes.size() * InByte; left > 0; left -= kRun, codes += kRun) {
    int8_t parts[kRun];
    const int64_t count = std::min(left, kRun);
    for (int64_t i = 0; i < count; i += InByte)
      std::memcpy(parts + i, &table[size_t{*bytes++} * InByte], InByte);
    for (int64_t i = 0; i < count; ++i) codes[i] = static_cast<int8_t>(codes[i] + parts[i]);
  }
  release_pages(plane.bytes);
}

}  // namespace

ops::Term add_code_planes(ops::Builder& builder, const Tensor& codes, int bits,
                          const std::string& name) {
  constexpr std::pair<int, decltype(&pack_plane<1>)> kPlanes[] = {
      {4, pack_plane<4>}, {2, pack_plane<2>}, {1, pack_plane<1>}};
  const Tensor dense = codes.contiguous();
  ops::Term sum;
  for (const auto& [width, pack] : kPlanes) {
    if (width > bits) continue;
    bits -= width;
    const ops::Term table{&builder, builder.constant(plane_table(width, bits, !sum))};
    const ops::Term plane{&builder, builder.constant(pack(dense, bits), name)};
    const ops::Term part =
        table.apply(Op::Gather, {plane.cast(DType::kI32)}).reshaped({codes.size()});
    sum = sum ? sum + part : part;
  }
  return sum.reshaped(sum.ints({codes.shape().begin(), codes.shape().end()}));
}

Tensor read_code_planes(Rewriter& rw, const Node& reshape) {
  const Shape flat = rw.module().shape(reshape.inputs[0]).value_or(Shape{});
  std::vector<CodePlane> planes;
  if (flat.size() != 1 || !find_planes(rw, reshape.inputs[0], flat[0], planes) ||
      !are_sums_bytes(planes)) {
    return {};
  }
  const std::optional<Shape> shape = rw.infer(reshape)[0].shape;
  if (!shape || shape->contains(kDynamic)) return {};
  Tensor codes = Tensor::zeros(DType::kI8, *shape);
  for (const CodePlane& plane : planes) {
    const int64_t in_byte = plane.table.shape()[1];
    const auto add = in_byte == 2 ? add_plane<2> : in_byte == 4 ? add_plane<4> : add_plane<8>;
    add(plane, codes.mutable_data<int8_t>());
  }
  return codes;
}

}  // namespace narrowcast::passes
