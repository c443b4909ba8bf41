#include "ops/tosa/terms.h"

namespace narrowcast::ops::tosa {
namespace {

// Where the samples along one axis lie: between two neighbours, `share` / `unit` of the way.
struct Sampling {
  int64_t unit = 0;
  ir::Ints before;
  ir::Ints after;
  ir::Ints share;

  Sampling(const Expansion& e, int64_t axis) : unit(sizes_of(e.input(1))[2 * (axis - 1)]) {
    const int64_t step = sizes_of(e.input(1))[(2 * axis) - 1];
    const int64_t offset = sizes_of(e.input(2))[axis - 1];
    const int64_t border = sizes_of(e.input(3))[axis - 1];
    const int64_t last = shape_of(e.input(0))[axis] - 1;
    // No offset is below -unit, so the numerator is never negative.
    for (int64_t place = offset; place <= (last * unit) + border; place += step) {
      const int64_t index = ((place + unit) / unit) - 1;
      before.push_back(std::max<int64_t>(index, 0));
      after.push_back(std::min(index + 1, last));
      share.push_back(place - (index * unit));
    }
  }

  ir::Ints nearest() const {
    ir::Ints indices = before;
    for (size_t i = 0; i < indices.size(); ++i) {
      if (2 * share[i] >= unit) indices[i] = after[i];
    }
    return indices;
  }
};

Term taken(Term x, int64_t axis, const ir::Ints& indices) {
  return x.apply(Op::Gather, {x.ints(indices)}, {{"axis", axis}});
}

// Integers are left `unit` times as large.
Term interpolated(Term x, int64_t axis, const Sampling& sampling) {
  const auto unit = static_cast<double>(sampling.unit);
  const Term steps = x.ints(sampling.share).unsqueezed(axis == 1 ? ir::Ints{1, 2} : ir::Ints{1});
  const auto weight = [&](Term count) {
    if (!is_float(x.dtype())) return count.cast(x.dtype());
    const Term exact = count.cast(DType::kF64);
    return (exact / exact.scalar(unit)).cast(x.dtype());
  };
  return (taken(x, axis, sampling.before) * weight(steps.scalar(unit) - steps)) +
         (taken(x, axis, sampling.after) * weight(steps));
}

void resize(Expansion& e) {
  Term x = e.input(0).cast(result_type(e));
  for (const int64_t axis : {1, 2}) {
    const Sampling sampling(e, axis);
    x = e.attributes().integer("mode", 0) == kBilinear ? interpolated(x, axis, sampling)
                                                       : taken(x, axis, sampling.nearest());
  }
  e.result(x);
}

constexpr Definition kResizeExpansions[] = {expanded(Op::TosaRESIZE, resize)};

}  // namespace

std::span<const Definition> resize_expansions() { return kResizeExpansions; }

}  // namespace narrowcast::ops::tosa
