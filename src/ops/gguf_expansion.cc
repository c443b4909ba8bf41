#include <cmath>

#include "base/errors.h"
#include "ops/expansion.h"
#include "ops/registry.h"

// DequantizePacked, for those of GGUF's block formats that need no large codebook.
namespace narrowcast::ops {
namespace {

Term exactly_shaped(Term x, const ir::Ints& shape) {
  return x.apply(Op::Reshape, {x.ints(shape)}, {{"allowzero", 1}});
}

// The fields of all the blocks. Each is a matrix of fp32 with a row for each block.
class GgufBlocks {
 public:
  GgufBlocks(Term payload, int64_t count, int64_t size)
      : bytes_(exactly_shaped(payload, {count, size})), count_(count) {}

  Term half(int64_t first) const { return float_at(first, DType::kU16, DType::kF16); }
  Term single(int64_t first) const { return float_at(first, DType::kU32, DType::kF32); }
  Term signed_bytes(int64_t first, int64_t size) const {
    return bytes(first, size).cast(DType::kI8).cast(DType::kF32);
  }

  // `bits` of each byte, from bit `shift` up.
  Term field(int64_t first, int64_t size, int64_t shift, int64_t bits) const {
    return masked(bytes(first, size), {shift}, bits);
  }

  // Codes of `bits` each. Every `run` bytes give their lowest codes first, then the next, and so
  // on.
  Term codes(int64_t first, int64_t size, int64_t bits, int64_t run) const {
    ir::Ints shifts;
    for (int64_t shift = 0; shift < 8; shift += bits) shifts.push_back(shift);
    const Term runs = exactly_shaped(bytes(first, size), {count_, size / run, 1, run});
    return exactly_shaped(masked(runs, shifts, bits), {count_, size * 8 / bits});
  }

  // Each of `factors` repeated for its share of a block's 256 elements.
  Term spread(Term factors) const {
    const Term repeats = factors.ints({256 / factors.known_size(1)});
    return exactly_shaped(factors.unsqueezed({2}).apply(Op::Expand, {repeats}), {count_, 256});
  }

 private:
  Term bytes(int64_t first, int64_t size) const { return bytes_.slice(1, first, first + size); }

  static Term masked(Term x, const ir::Ints& shifts, int64_t bits) {
    const Term by = x.ints(shifts).unsqueezed({1}).cast(DType::kU8);
    return x.apply(Op::BitShift, {by}, {{"direction", "RIGHT"}})
        .apply(Op::BitwiseAnd, {x.scalar((1 << bits) - 1)})
        .cast(DType::kF32);
  }

  Term float_at(int64_t first, DType bits, DType real) const {
    ir::Ints places;
    for (int64_t byte = 0; byte < size_of(bits); ++byte) places.push_back(int64_t{1} << (8 * byte));
    const Term parts = bytes(first, size_of(bits)).cast(DType::kI64) * bytes_.ints(places);
    return parts.apply(Op::ReduceSum, {parts.ints({1})})
        .cast(bits)
        .apply(Op::BitCast, {}, {{"to", ir::number_of(real)}})
        .cast(DType::kF32);
  }

  Term bytes_;
  int64_t count_;
};

Term looked_up(const std::vector<float>& table, Term codes) {
  const Term entries{codes.builder,
                     codes.builder->constant(Tensor::of({std::ssize(table)}, table))};
  return entries.apply(Op::Gather, {codes.cast(DType::kI32)});
}

Term five_bit_codes(const GgufBlocks& b, int64_t first) {
  return b.codes(first + 4, 16, 4, 16) + b.codes(first, 4, 1, 1) * 16;
}

Term nonlinear(Term codes) {
  return looked_up({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
                   codes);
}

// The scale is a power of two. It is halved, as the table's values are doubled.
Term decode_mxfp4(const GgufBlocks& b) {
  std::vector<float> powers(256);
  for (int code = 0; code < 256; ++code) powers[code] = std::ldexp(1.0F, code - 128);
  return looked_up(powers, b.field(0, 1, 0, 8)) *
         looked_up({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12},
                   b.codes(1, 16, 4, 16));
}

Term decode_q2_k(const GgufBlocks& b) {
  return b.spread(b.half(80) * b.field(0, 16, 0, 4)) * b.codes(16, 64, 2, 32) -
         b.spread(b.half(82) * b.field(0, 16, 4, 4));
}

Term decode_q3_k(const GgufBlocks& b) {
  const Term scales = b.codes(96, 8, 4, 8) + b.codes(104, 4, 2, 4) * 16 + -32;
  return b.spread(b.half(108) * scales) * (b.codes(32, 64, 2, 32) + b.codes(0, 32, 1, 32) * 4 + -4);
}

// Q4_K and Q5_K have eight scales and eight offsets, of six bits each, in twelve bytes.
Term with_six_bit_factors(const GgufBlocks& b, Term codes) {
  const Term early = b.field(4, 8, 0, 6);
  const Term late = b.codes(12, 4, 4, 4) + b.field(4, 8, 6, 2) * 16;
  const auto eight = [&](int64_t first) {
    return concat({early.slice(1, first, first + 4), late.slice(1, first, first + 4)}, 1);
  };
  return b.spread(b.half(0) * eight(0)) * codes - b.spread(b.half(2) * eight(4));
}

Term decode_q6_k(const GgufBlocks& b) {
  const Term codes = b.codes(0, 128, 4, 64) + b.codes(128, 64, 2, 32) * 16 + -32;
  return b.spread(b.half(208) * b.signed_bytes(192, 16)) * codes;
}

Term decode_iq4_xs(const GgufBlocks& b) {
  const Term scales = b.codes(4, 4, 4, 1) + b.codes(2, 2, 2, 1) * 16 + -32;
  return b.spread(b.half(0) * scales) * nonlinear(b.codes(8, 128, 4, 16));
}

struct GgufFormat {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  Term (*decode)(const GgufBlocks&);
};

using Blocks = const GgufBlocks&;

constexpr GgufFormat kGgufFormats[] = {
    {"gguf:q1_0", 128, 18, [](Blocks b) { return b.half(0) * (b.codes(2, 16, 1, 1) * 2 + -1); }},
    {"gguf:q2_0", 64, 18, [](Blocks b) { return b.half(0) * (b.codes(2, 16, 2, 1) + -1); }},
    {"gguf:q4_0", 32, 18, [](Blocks b) { return b.half(0) * (b.codes(2, 16, 4, 16) + -8); }},
    {"gguf:q4_1", 32, 20, [](Blocks b) { return b.half(0) * b.codes(4, 16, 4, 16) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](Blocks b) { return b.half(0) * (five_bit_codes(b, 2) + -16); }},
    {"gguf:q5_1", 32, 24, [](Blocks b) { return b.half(0) * five_bit_codes(b, 4) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](Blocks b) { return b.half(0) * b.signed_bytes(2, 32); }},
    {"gguf:q8_1", 32, 36, [](Blocks b) { return b.half(0) * b.signed_bytes(4, 32); }},
    {"gguf:q2_k", 256, 84, decode_q2_k},
    {"gguf:q3_k", 256, 110, decode_q3_k},
    {"gguf:q4_k", 256, 144,
     [](Blocks b) { return with_six_bit_factors(b, b.codes(16, 128, 4, 32)); }},
    {"gguf:q5_k", 256, 176,
     [](Blocks b) {
       return with_six_bit_factors(b, b.codes(48, 128, 4, 32) + b.codes(16, 32, 1, 32) * 16);
     }},
    {"gguf:q6_k", 256, 210, decode_q6_k},
    {"gguf:q8_k", 256, 292, [](Blocks b) { return b.single(0) * b.signed_bytes(4, 256); }},
    {"gguf:iq4_nl", 32, 18, [](Blocks b) { return b.half(0) * nonlinear(b.codes(2, 16, 4, 16)); }},
    {"gguf:iq4_xs", 256, 136, decode_iq4_xs},
    {"gguf:tq2_0", 256, 66, [](Blocks b) { return b.half(64) * (b.codes(0, 64, 2, 32) + -1); }},
    {"gguf:mxfp4", 32, 17, decode_mxfp4},
};

void dequantize_packed(Expansion& e) {
  const std::string_view name = e.attributes().text("format", "");
  const auto* format = std::ranges::find(kGgufFormats, name, &GgufFormat::name);
  if (format == std::end(kGgufFormats)) fail("format {} is not supported", in_quotes(name));
  const Shape shape = e.attributes().dims("shape", {});
  if (shape.empty() || std::ranges::min(shape) < 0 || shape.back() % format->elements != 0) {
    fail("shape {} does not end in whole blocks of {}", to_string(shape), format->elements);
  }
  const DType dtype = e.attributes().dtype("output_dtype", DType::kF32);
  if (!is_float(dtype)) fail("output_dtype is {}; expected a float type", name_of(dtype));
  const GgufBlocks blocks(e.input(0), shape.elements() / format->elements, format->bytes);
  e.result(exactly_shaped(format->decode(blocks), {shape.begin(), shape.end()}).cast(dtype));
}

constexpr Definition kGgufExpansions[] = {expanded(Op::DequantizePacked, dequantize_packed)};

}  // namespace

std::span<const Definition> gguf_expansions() { return kGgufExpansions; }

}  // namespace narrowcast::ops
