#include "ops/tosa/terms.h"

namespace narrowcast::ops::tosa {
namespace {

void concatenate(Expansion& e) {
  e.result({&e.builder(), e.builder().add(Op::Concat, e.node().inputs, e.attributes())});
}

void pad(Expansion& e) {
  const Term x = e.input(0);
  e.result(x.apply(Op::Pad, {x.ints(starts_then_ends(sizes_of(e.input(1)))), single(e.input(2))}));
}

void reverse(Expansion& e) {
  const Term x = e.input(0);
  const Term last = x.ints({-1});
  e.result(x.apply(Op::Slice, {last, x.ints({INT64_MIN}), x.ints({axis_of(e)}), last}));
}

void slice(Expansion& e) {
  const Term x = e.input(0);
  ir::Ints ends = sizes_of(e.input(1));
  std::ranges::transform(ends, sizes_of(e.input(2)), ends.begin(), std::plus{});
  e.result(x.apply(Op::Slice, {e.input(1), x.ints(ends)}));
}

void transpose(Expansion& e) {
  e.result(e.input(0).transposed(*e.attributes().find<ir::Ints>("perms")));
}

// [N, K, C] as N * K rows.
Term as_rows(Term values) { return values.reshaped({-1, shape_of(values)[2]}); }

// The number of the row of as_rows(operand 0) that each index stands for.
Term row_numbers(const Expansion& e) {
  const Shape shape = shape_of(e.input(0));
  const auto rows = static_cast<double>(shape[1]);
  const Term indices = require_within(e, wide(e.input(1)), 0, rows - 1, "the index");
  return indices + (numbers(indices, shape[0]).unsqueezed({1}) * rows);
}

void gather(Expansion& e) { e.result(as_rows(e.input(0)).apply(Op::Gather, {row_numbers(e)})); }

void scatter(Expansion& e) {
  const Term values = e.input(0);
  const Shape shape = shape_of(values);
  const Shape indexed = shape_of(e.input(1));
  const Term rows = row_numbers(e);
  // To find duplicate indices, scatter each index's position and check that it reads back.
  const Term writers = numbers(rows, indexed.elements()).reshaped({indexed[0], indexed[1]});
  const Term unwritten = rows.scalar(0).apply(Op::Expand, {rows.ints({shape[0] * shape[1]})});
  const Term noted = unwritten.apply(Op::ScatterND, {rows.unsqueezed({2}), writers});
  const Term checked = require(rows, noted.apply(Op::Gather, {rows}).apply(Op::Equal, {writers}),
                               "the index {} is given twice", {e.input(1)});
  e.result(as_rows(values)
               .apply(Op::ScatterND, {checked.unsqueezed({2}), e.input(2)})
               .reshaped({shape[0], shape[1], shape[2]}));
}

constexpr Definition kMovementExpansions[] = {
    expanded(Op::TosaCONCAT, concatenate, Role::kMovement),
    expanded(Op::TosaGATHER, gather, Role::kMovement),
    expanded(Op::TosaIDENTITY, as_core<Op::Identity>, Role::kMovement),
    expanded(Op::TosaPAD, pad, Role::kMovement),
    expanded(Op::TosaRESHAPE, as_core<Op::Reshape>, Role::kMovement),
    expanded(Op::TosaREVERSE, reverse, Role::kMovement),
    expanded(Op::TosaSCATTER, scatter, Role::kMovement),
    expanded(Op::TosaSLICE, slice, Role::kMovement),
    expanded(Op::TosaTILE, as_core<Op::Tile>, Role::kMovement),
    expanded(Op::TosaTRANSPOSE, transpose, Role::kMovement),
    expanded(Op::TosaVARIABLE_READ, as_core<Op::Identity>, Role::kMovement),
    expanded(Op::TosaVARIABLE_WRITE, as_core<Op::Identity>, Role::kMovement),
};

}  // namespace

std::span<const Definition> movement_expansions() { return kMovementExpansions; }

}  // namespace narrowcast::ops::tosa
