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
  const Term centred = unpacked(packed, bits).cast(a.dtype()) - zero.cast(a.dtype());
  Term weights = (centred * as_matrix(e.input(2), columns * blocks, 1, "scales"))
                     .reshaped({columns, blocks * block});
  if (blocks * block != depth) weights = weights.slice(1, 0, depth);
  e.result(with_bias(a.apply(Op::MatMul, {weights.transposed({1, 0})}), e.input(5)));
}

// Only the rows that are gathered are widened.
void gather(Expansion& e) {
  const Term data = e.input(0);
  const Term scales = e.input(2);
  const int64_t rank = scales.rank().value_or(0);
  const int64_t axis = resolve_axis(e.attributes().integer("gather_axis", 0), rank);
  if (resolve_axis(e.attributes().integer("quantize_axis", 1), rank) != rank - 1 ||
      axis == rank - 1) {
    fail("only blocks along the last axis, gathered along another, are supported");
  }
  const bool in_bytes = data.dtype() == DType::kU8;
  const int64_t bits = bits_of(e);
  const auto rows_of = [&](Term table) {
    return table.with_rank(rank).apply(Op::Gather, {e.input(1)}, {{"axis", axis}});
  };
  const auto codes_of = [&](Term table) {
    // ONNX cannot gather from 4-bit tables.
    const Term codes = in_bytes ? unpacked(rows_of(table), bits) : rows_of(table.cast(DType::kI8));
    return codes.cast(scales.dtype());
  };
  Term codes = codes_of(data);
  const Term blocks =
      count_up_to(codes.size_along(-1)) / data.ints({size_named(e, "block_size", 128)});
  const auto spread = [&](Term x) { return x.apply(Op::Gather, {blocks}, {{"axis", -1}}); };
  if (e.input(3)) {
    codes = codes - spread(codes_of(e.input(3)));
  } else if (in_bytes) {
    codes = codes - codes.scalar(1 << (bits - 1));
  }
  e.result(codes * spread(rows_of(scales)));
}

constexpr Definition kBlockExpansions[] = {
    expanded(Op::MsMatMulNBits, matmul_n_bits),
    expanded(Op::MsGatherBlockQuantized, gather),
};

}  // namespace

std::span<const Definition> block_expansions() { return kBlockExpansions; }

}  // namespace narrowcast::ops::microsoft
