#include "base/arithmetic.h"
#include "base/errors.h"
#include "ops/microsoft/families.h"
#include "ops/shaping.h"
#include "tensor/views.h"

// Weights of a few bits, with a scale for each block.
namespace narrowcast::ops::microsoft {
namespace {

int64_t bits_of(const Expansion& e) {
  const int64_t bits = e.attributes().integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    fail("{} bits are not supported; expected 2, 4 or 8", bits);
  return bits;
}

int64_t size_named(const Expansion& e, std::string_view attribute, int64_t absent = 0) {
  const int64_t size = e.attributes().integer(attribute, absent);
  if (size < 1 || size > INT32_MAX) fail("{} cannot be {}", attribute, size);
  return size;
}

// As uint4, which a file packs again.
Tensor unpacked_constant(const Tensor& packed, int64_t bits) {
  const int64_t per_byte = 8 / bits;
  Shape shape = packed.shape();
  shape.back() *= per_byte;
  const Tensor dense = packed.contiguous();
  const Tensor codes = Tensor::empty(DType::kU4, shape);
  auto* next = codes.mutable_data<uint8_t>();
  for (const uint8_t byte : std::span(dense.data<uint8_t>(), dense.size())) {
    for (int64_t shift = 0; shift < 8; shift += bits) *next++ = (byte >> shift) & ((1 << bits) - 1);
  }
  return codes;
}

// The codes in the bytes of `packed`, low bits first, along its last axis.
Term unpacked(Term packed, int64_t bits) {
  if (bits == 8) return packed;
  const Tensor* constant = packed.builder->module().constant(packed.id);
  if (constant && constant->rank() > 0) {
    return {packed.builder, packed.builder->constant(unpacked_constant(*constant, bits))};
  }
  const Term bytes = packed.cast(DType::kI64).unsqueezed({-1});
  const Term shifted = bytes / bytes.ints(bits == 4 ? ir::Ints{1, 16} : ir::Ints{1, 4, 16, 64});
  const Term shape =
      concat({sizes_of(packed, 0, -1), packed.size_along(-1) * bytes.ints({8 / bits})}, 0);
  return shifted.apply(Op::Mod, {bytes.scalar(1 << bits)}).reshaped(shape);
}

// Constants are reshaped at once, so that weights stay constants for the passes that look for them.
Term as_matrix(Term x, int64_t rows, int64_t columns, std::string_view what) {
  const Tensor* constant = x.builder->module().constant(x.id);
  if (!constant) return x.reshaped({rows, columns});
  if (constant->size() != Shape{rows, columns}.elements()) {
    fail("{} has shape {}; expected {} elements", what, to_string(constant->shape()),
         rows * columns);
  }
  const std::string name = x.builder->module().values[x.id].name;
  return {x.builder, x.builder->constant(reshaped(*constant, {rows, columns}), name)};
}

// The weights are widened by a Cast and a Mul, which is how `convert` writes its own int4.
void matmul_n_bits(Expansion& e) {
  const int64_t bits = bits_of(e);
  const int64_t depth = size_named(e, "K");
  const int64_t columns = size_named(e, "N");
  const int64_t block = size_named(e, "block_size");
  if (block * bits % 8 != 0) fail("block_size cannot be {}", block);
  const int64_t blocks = divide_up(depth, block);
  const Term a = e.input(0);
  const Term packed = as_matrix(e.input(1), columns * blocks, block * bits / 8, "B");
  Term zero = e.input(3);
  if (!zero) {
    zero = a.scalar(1 << (bits - 1));
  } else if (is_float(zero.dtype())) {
    zero = as_matrix(zero, columns * blocks, 1, "zero_points");
  } else {
    const Term rows = as_matrix(zero, columns, divide_up(blocks * bits, 8), "zero_points");
    zero = unpacked(rows, bits).cast(DType::kU8).slice(1, 0, blocks).reshaped({-1, 1});
  }
  Term scales = as_matrix(e.input(2), columns * blocks, 1, "scales");
  const auto by_column = [&](Term x) {
    x = x.reshaped({columns, blocks * block});
    return blocks * block == depth ? x : x.slice(1, 0, depth);
  };
  Term codes = unpacked(packed, bits).cast(a.dtype());
  zero = zero.cast(a.dtype());
  // GPTQ's activation order gives each row of the weights its block by a list.
  const Term order = e.input(4);
  if (order) {
    const auto by_row = [&](Term x) {
      return x.reshaped({columns, blocks})
          .apply(Op::Gather, {order.slice(0, 0, depth)}, {{"axis", 1}});
    };
    codes = by_column(codes);
    scales = by_row(scales);
    if (e.input(3)) zero = by_row(zero);
  }
  const Term real = (codes - zero) * scales;
  const Term weights = order ? real : by_column(real);
  e.result(with_bias(a.apply(Op::MatMul, {weights.transposed({1, 0})}), e.input(5)));
}

// The values of bitsandbytes' two 4-bit codes, as shares of a block's largest magnitude.
using Codebook = std::array<float, 16>;
constexpr Codebook kFloat4 = {0.0F,      1.0F / 192, 2.0F / 3,  1,           1.0F / 3,  0.5F,
                              1.0F / 6,  0.25F,      -0.0F,     -1.0F / 192, -2.0F / 3, -1,
                              -1.0F / 3, -0.5F,      -1.0F / 6, -0.25F};
constexpr Codebook kNormalFloat4 = {-1,           -0.6961928F,  -0.52507305F,  -0.3949175F,
                                    -0.28444138F, -0.18477343F, -0.091050036F, 0,
                                    0.0795803F,   0.1609302F,   0.2461123F,    0.33791524F,
                                    0.44070983F,  0.562617F,    0.72295684F,   1};

// The two values of each byte, the high half's first.
Tensor pairs_by_byte(const Codebook& codebook) {
  std::vector<float> pairs;
  for (const float high : codebook) {
    for (const float low : codebook) pairs.insert(pairs.end(), {high, low});
  }
  return Tensor::of({256, 2}, pairs);
}

// The blocks run on from one column of the weights into the next.
void matmul_bnb4(Expansion& e) {
  const int64_t kind = e.attributes().integer("quant_type", 0);
  if (kind != 0 && kind != 1) fail("quant_type is {}; expected 0 for FP4 or 1 for NF4", kind);
  const int64_t depth = size_named(e, "K");
  const int64_t columns = size_named(e, "N");
  const int64_t block = size_named(e, "block_size");
  if (block % 2 != 0) fail("block_size cannot be {}", block);
  const int64_t count = columns * depth;
  const int64_t blocks = divide_up(count, block);
  const Term a = e.input(0);
  Term bytes = as_matrix(e.input(1), 1, divide_up(count, 2), "B").cast(DType::kI32);
  if (const int64_t missing = (blocks * block - count) / 2; missing > 0) {
    bytes = bytes.apply(Op::Pad, {a.ints({0, 0, 0, missing})});
  }
  const Tensor pairs = pairs_by_byte(kind == 0 ? kFloat4 : kNormalFloat4).contiguous(a.dtype());
  const Term shares = Term{a.builder, a.builder->constant(pairs)}.apply(Op::Gather, {bytes});
  Term weights = shares.reshaped({blocks, block}) * as_matrix(e.input(2), blocks, 1, "absmax");
  if (blocks * block != count) weights = weights.reshaped({-1}).slice(0, 0, count);
  e.result(a.apply(Op::MatMul, {weights.reshaped({columns, depth}).transposed({1, 0})}));
}

// Only the rows that are gathered are widened.
void gather(Expansion& e) {
  const Term data = e.input(0);
  const Term scales = e.input(2);
  const int64_t rank = scales.rank().value_or(0);
  const int64_t axis = resolve_axis(e.attributes().integer("gather_axis", 0), rank);
  const int64_t blocked = resolve_axis(e.attributes().integer("quantize_axis", 1), rank);
  const bool in_bytes = data.dtype() == DType::kU8;
  if (in_bytes && (blocked != rank - 1 || axis == blocked)) {
    fail(
        "a table of bytes must have its blocks along the last axis, and be gathered along another");
  }
  const int64_t bits = bits_of(e);
  const auto rows_of = [&](Term table, Term indices) {
    return table.with_rank(rank).apply(Op::Gather, {indices}, {{"axis", axis}});
  };
  // ONNX cannot gather from 4-bit tables.
  const auto as_bytes = [&](Term table) { return in_bytes ? table : table.cast(DType::kI8); };
  const auto codes_of = [&](Term table, Term indices) {
    const Term rows = rows_of(table, indices);
    return (in_bytes ? unpacked(rows, bits) : rows).cast(scales.dtype());
  };
  const Term all = as_bytes(data);
  Term codes = codes_of(all, e.input(1));
  // The indices' axes take the place of the gathered one, so later axes are counted from the end.
  const int64_t place = blocked > axis ? blocked - rank : blocked;
  const Term length = axis == blocked ? all.size_along(axis) : codes.size_along(place);
  const Term blocks = count_up_to(length) / data.ints({size_named(e, "block_size", 128)});
  const Term indices = axis == blocked ? blocks.apply(Op::Gather, {e.input(1)}) : e.input(1);
  const auto spread = [&](Term x) {
    return axis == blocked ? x : x.apply(Op::Gather, {blocks}, {{"axis", place}});
  };
  if (e.input(3)) {
    codes = codes - spread(codes_of(as_bytes(e.input(3)), indices));
  } else if (in_bytes) {
    codes = codes - codes.scalar(1 << (bits - 1));
  }
  e.result(codes * spread(rows_of(scales, indices)));
}

constexpr Definition kBlockExpansions[] = {
    expanded(Op::MsMatMulNBits, matmul_n_bits),
    expanded(Op::MsMatMulBnb4, matmul_bnb4),
    expanded(Op::MsGatherBlockQuantized, gather),
};

}  // namespace

std::span<const Definition> block_expansions() { return kBlockExpansions; }

}  // namespace narrowcast::ops::microsoft
