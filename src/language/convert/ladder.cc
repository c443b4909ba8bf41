#include "language/convert/ladder.h"

#include <algorithm>

#include "language/convert/rounder.h"

namespace narrowcast::language {

Ladder::Ladder(std::span<const double> harms, std::span<const int64_t> sizes)
    : matrices_(harms.size()) {
  constexpr double kLeftByABit = 0.25;  // Of a squared error.
  struct Widening {
    size_t matrix;
    double gain;
  };
  std::vector<Widening> widenings;
  double left_at_top = 0;
  for (size_t matrix = 0; matrix < matrices_; ++matrix) {
    double harm = harms[matrix];
    for (int bits = kFewestWeightBits; bits < kMostWeightBits; ++bits, harm *= kLeftByABit)
      widenings.push_back({matrix, harm * (1 - kLeftByABit)});
    left_at_top += harm;
  }
  std::ranges::stable_sort(widenings, std::greater{}, [&](const Widening& widening) {
    return widening.gain / static_cast<double>(sizes[widening.matrix]);
  });
  widened_.resize(widenings.size());
  harms_.assign(widenings.size() + 1, left_at_top);
  for (size_t rung = widenings.size(); rung-- > 0;) {
    widened_[rung] = widenings[rung].matrix;
    harms_[rung] = harms_[rung + 1] + widenings[rung].gain;
  }
}

std::vector<int> Ladder::widths(size_t rung) const {
  std::vector<int> widths(matrices_, kFewestWeightBits);
  for (const size_t matrix : std::span(widened_).first(rung)) ++widths[matrix];
  return widths;
}

size_t Ladder::rung_for(double harm) const {
  return std::min<size_t>(top(),
                          std::ranges::lower_bound(harms_, harm, std::greater{}) - harms_.begin());
}

}  // namespace narrowcast::language
