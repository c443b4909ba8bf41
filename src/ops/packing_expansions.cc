#include <bit>

#include "base/errors.h"
#include "ops/registry.h"
#include "ops/require.h"
#include "ops/shaping.h"
#include "tensor/views.h"

// Pack and Unpack. A few codes are the digits of a group, and the groups' bits fill the words.
namespace narrowcast::ops {
namespace {

// A number of `count` digits in `base`, the least significant first.
struct Numeral {
  int64_t base;
  int64_t count;

  ir::Ints place_values() const {
    ir::Ints values{1};
    while (std::ssize(values) < count) values.push_back(values.back() * base);
    return values;
  }
};

struct Packing {
  Numeral codes_of_group;
  Numeral bits_of_group;
  Numeral bits_of_word;
};

Packing packing_of(const ir::Attributes& attributes, DType word) {
  if (word != DType::kU8 && word != DType::kU32) fail("words cannot be {}", name_of(word));
  const bool by_bits = attributes.has("bits");
  if (attributes.has("radix") == by_bits || attributes.has("group_size") == by_bits) {
    fail("expected either bits, or radix and group_size");
  }
  const int64_t bits = attributes.integer("bits", 1);
  if (bits < 1 || bits > 8) fail("bits is {}; expected 1 to 8", bits);
  const Numeral group{attributes.integer("radix", int64_t{1} << bits),
                      attributes.integer("group_size", 1)};
  if (group.base < 2 || group.base > 256) fail("radix is {}; expected 2 to 256", group.base);
  if (group.count < 1) fail("group_size cannot be {}", group.count);
  int64_t limit = 1;
  for (int64_t digit = 0; digit < group.count; ++digit, limit *= group.base) {
    if (limit > INT64_MAX / group.base) fail("a group of {} needs over 63 bits", group.count);
  }
  const auto width = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(limit - 1)));
  return {group, {2, width}, {2, 8 * size_of(word)}};
}

// Each number along the last axis, replaced by its digits.
Term to_digits(Term x, const Numeral& numeral) {
  const Term shifted = x.unsqueezed({-1}) / x.ints(numeral.place_values());
  return with_sizes(shifted.apply(Op::Mod, {x.ints({numeral.base})}),
                    {sizes_of(x, 0, -1), x.size_along(-1) * x.ints({numeral.count})});
}

Term numerals_for(Term digits, const Numeral& numeral) {
  return (digits + digits.ints({numeral.count - 1})) / digits.ints({numeral.count});
}

// The reverse. Zeros complete the last number.
Term from_digits(Term x, const Numeral& numeral) {
  const Term each = x.ints({numeral.count});
  const Term numbers = numerals_for(x.size_along(-1), numeral);
  const Term whole = x.padded(-1, x.ints({0}), numbers * each - x.size_along(-1));
  return (with_sizes(whole, {sizes_of(x, 0, -1), numbers, each}) * x.ints(numeral.place_values()))
      .apply(Op::ReduceSum, {x.ints({-1})}, {{"keepdims", 0}});
}

// With the node's axis and the last one exchanged, which undoes itself.
Term with_axis_swapped(const Expansion& e, Term x) {
  const int64_t axis = e.attributes().integer("axis", -1);
  if (axis == -1) return x;
  const std::optional<int64_t> rank = e.input(0).rank();
  if (!rank) fail("axis {} is not supported for an unknown rank; expected -1", axis);
  Dims order = Dims::range(0, *rank);
  const int64_t place = resolve_axis(axis, *rank);
  std::swap(order[place], order.back());
  return x.transposed({order.begin(), order.end()});
}

void pack(Expansion& e) {
  const DType word = e.attributes().dtype("output_type", DType::kU8);
  const Packing packing = packing_of(e.attributes(), word);
  const Term codes = with_axis_swapped(e, e.input(0)).cast(DType::kI64);
  const Term stream = to_digits(from_digits(codes, packing.codes_of_group), packing.bits_of_group);
  e.result(with_axis_swapped(e, from_digits(stream, packing.bits_of_word).cast(word)));
}

void unpack(Expansion& e) {
  const Packing packing = packing_of(e.attributes(), e.input(0).dtype());
  const Term words = with_axis_swapped(e, e.input(0)).cast(DType::kI64);
  const auto first = [](Term x, Term count) {
    return x.apply(Op::Slice, {x.ints({0}), count, x.ints({-1})});
  };
  const Term count = e.input(1).reshaped({1});
  const Term used =
      numerals_for(count, packing.codes_of_group) * count.ints({packing.bits_of_group.count});
  const Term needed = numerals_for(used, packing.bits_of_word);
  const Term fits = needed.apply(Op::Equal, {words.size_along(-1)})
                        .apply(Op::And, {count.apply(Op::GreaterOrEqual, {count.ints({0})})});
  const Term checked = require_that(words, fits, "count must fit the words, but is {} for {} words",
                                    {count, words.size_along(-1)});
  const Term stream = first(to_digits(checked, packing.bits_of_word), used);
  const Term codes = to_digits(from_digits(stream, packing.bits_of_group), packing.codes_of_group);
  e.result(with_axis_swapped(e, first(codes, count).cast(DType::kU8)));
}

constexpr Definition kPackingExpansions[] = {
    expanded(Op::Pack, pack),
    expanded(Op::Unpack, unpack),
};

}  // namespace

std::span<const Definition> packing_expansions() { return kPackingExpansions; }

}  // namespace narrowcast::ops
