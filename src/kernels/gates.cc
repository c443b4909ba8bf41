#include "kernels/gates.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gates.cc"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE VF activate(const Activation& f, VF x) {
  x = clamp(hn::MulAdd(x, splat(f.slope), splat(f.offset)), splat(f.low), splat(f.high));
  if (f.function == Unary::kSigmoid) return evaluate<Unary::kSigmoid>(x);
  return f.function == Unary::kTanh ? evaluate<Unary::kTanh>(x) : x;
}

// One vector of units.
template <class Count>
struct Units {
  const Cell& cell;
  const GateRow& row;
  int64_t units;
  int64_t i;
  Count lanes;

  HWY_INLINE VF at(const float* from) const { return load(from + i, lanes); }
  HWY_INLINE void put(VF value, float* to) const { store(value, to + i, lanes); }
  HWY_INLINE VF product(int64_t place) const { return at(row.sums + (place * units)); }
  HWY_INLINE VF input(int64_t gate) const {
    return at(row.projected + (cell.gates[gate] * cell.size));
  }
  HWY_INLINE VF total(int64_t gate) const { return hn::Add(input(gate), product(gate)); }
  HWY_INLINE VF gate(VF x) const { return activate(cell.activations[0], x); }
  HWY_INLINE VF candidate(VF x) const { return activate(cell.activations[1], x); }
  HWY_INLINE VF peep(VF x, int64_t hole, VF seen) const {
    return row.extra ? hn::MulAdd(at(row.extra + (hole * cell.size)), seen, x) : x;
  }

  HWY_INLINE VF lstm() const {
    const VF old = at(row.cells);
    const VF admit = gate(peep(total(0), 0, old));
    const VF keep = cell.kind == Cell::Kind::kCoupledLstm ? hn::Sub(splat(1), admit)
                                                          : gate(peep(total(1), 1, old));
    const VF next = hn::MulAdd(keep, old, hn::Mul(admit, candidate(total(2))));
    put(next, row.cells);
    if (row.cell_row) put(next, row.cell_row);
    return hn::Mul(gate(peep(total(3), 2, next)), activate(cell.activations[2], next));
  }

  HWY_INLINE VF gru(VF update, VF from_state) const {
    const VF fresh = candidate(hn::Add(input(2), from_state));
    return hn::MulAdd(update, at(row.before), hn::Mul(hn::Sub(splat(1), update), fresh));
  }

  HWY_INLINE VF next_state() const {
    if (cell.kind == Cell::Kind::kPlain) return gate(total(0));
    if (cell.kind == Cell::Kind::kGru) return gru(at(row.cells), product(0));
    if (cell.kind != Cell::Kind::kLinearGru) return lstm();
    const VF biased = row.extra ? hn::Add(product(2), at(row.extra)) : product(2);
    return gru(gate(total(0)), hn::Mul(gate(total(1)), biased));
  }

  HWY_INLINE void advance(size_t stage) const {
    if (cell.kind == Cell::Kind::kGru && stage == 0) {
      put(gate(total(0)), row.cells);
      put(hn::Mul(gate(total(1)), at(row.before)), row.after);
      return;
    }
    const VF state = next_state();
    put(state, row.after);
    put(state, row.hidden_row);
  }
};

}  // namespace

void run_gates(const Cell& cell, size_t stage, int64_t units, std::span<const GateRow> rows) {
  for (const GateRow& row : rows) {
    for_each_vector(units, [&](int64_t i, auto lanes) HWY_ATTR {
      Units<decltype(lanes)>{cell, row, units, i, lanes}.advance(stage);
    });
  }
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(run_gates);

void apply_gates(const Cell& cell, size_t stage, int64_t units, std::span<const GateRow> rows) {
  NARROWCAST_DISPATCH(run_gates)(cell, stage, units, rows);
}

}  // namespace narrowcast::kernels
#endif
