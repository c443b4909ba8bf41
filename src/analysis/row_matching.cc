#include "analysis/row_matching.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <map>
#include <numeric>

#include "tensor/views.h"

namespace narrowcast::analysis {
namespace {

// How one output is cut into rows.
struct RowLayout {
  size_t output = 0;
  // The axes that number the rows: their own, perhaps after a batch. Then the others.
  Dims order;
  int64_t leading = 1;
  // [1, n] may be one row of n values, unless another output has n rows.
  bool is_ambiguous = false;

  int64_t axis() const { return order[leading - 1]; }
  int64_t rows(const Tensor& x) const {
    return permuted(x.shape(), order).slice(0, leading).elements();
  }
  Shape row_shape(const Tensor& x) const { return permuted(x.shape(), order).from(leading); }
};

std::optional<RowLayout> find_layout(const Shape& got, const Shape& reference,
                                     const Selection& selection) {
  const int64_t rank = reference.size();
  if (got.size() != rank) return std::nullopt;
  const Shape known = selection.shape && selection.shape->size() == rank
                          ? *selection.shape
                          : Shape::filled(rank, kDynamic);
  const bool is_top_k = selection.count != kDynamic;
  // A detector may pad its rows to a fixed number.
  const bool is_padded = !known.contains(kDynamic) && row_length(known) != known.elements();
  const auto may_hold_rows = [&](int64_t axis) {
    return is_top_k ? reference[axis] == selection.count : known[axis] == kDynamic || is_padded;
  };
  int64_t axis = std::ranges::mismatch(got, reference).in2 - reference.begin();
  const bool differs = axis < rank;
  if (!differs) axis = 0;
  while (!differs && axis < rank && (reference[axis] == 1 || !may_hold_rows(axis))) ++axis;
  if (axis == rank || !may_hold_rows(axis)) return std::nullopt;

  const bool has_batch = axis > 0 && (is_top_k || may_hold_rows(0));
  RowLayout layout{.order = has_batch ? Dims{0, axis} : Dims{axis},
                   .is_ambiguous = has_batch && !is_top_k && !differs && axis == rank - 1};
  layout.leading = layout.order.size();
  for (int64_t other = 0; other < rank; ++other) {
    if (!layout.order.contains(other)) layout.order.push_back(other);
  }
  if (permuted(got, layout.order).from(layout.leading) !=
      permuted(reference, layout.order).from(layout.leading)) {
    return std::nullopt;
  }
  return layout;
}

// The features by which rows are told apart, each over its RMS in the reference.
struct RowFeatures {
  std::vector<std::vector<double>> got;
  std::vector<std::vector<double>> reference;
  std::vector<bool> is_integer;

  void add(const RowLayout& layout, const Tensor& got_tensor, const Tensor& reference_tensor) {
    // A mask for each detection has far more than it takes.
    constexpr int64_t kMostOfOneOutput = 128;
    const int64_t width = layout.row_shape(reference_tensor).elements();
    const auto a = permuted(got_tensor, layout.order).to_vector<double>();
    const auto b = permuted(reference_tensor, layout.order).to_vector<double>();
    const auto finite = [](double x) { return std::isfinite(x) ? x : 0; };
    for (int64_t column = 0; column < width; column += 1 + (width / kMostOfOneOutput)) {
      Term squares;
      for (size_t i = column; i < b.size(); i += width) squares.merge({finite(b[i] * b[i]), 1});
      const double scale = squares.error > 0 ? 1 / std::sqrt(squares.ratio()) : 1;
      for (size_t row = 0; row < got.size(); ++row)
        got[row].push_back(scale * finite(a[(row * width) + column]));
      for (size_t row = 0; row < reference.size(); ++row)
        reference[row].push_back(scale * finite(b[(row * width) + column]));
      is_integer.push_back(!is_float(reference_tensor.dtype()));
    }
  }

  // The mean squared difference, where an integer is right or wrong.
  double distance(size_t got_row, size_t reference_row) const {
    double sum = 0;
    for (size_t i = 0; i < is_integer.size(); ++i) {
      const double difference = got[got_row][i] - reference[reference_row][i];
      sum += is_integer[i] && difference != 0 ? 1 : difference * difference;
    }
    return sum / static_cast<double>(std::max<size_t>(is_integer.size(), 1));
  }
};

struct RowPairs {
  std::vector<int64_t> got;
  std::vector<int64_t> reference;
};

// Greedily, the closest pairs first. Each row looks at its neighbours in sorted order and keeps a
// few, so that time and memory stay linear in a long list.
RowPairs pair_rows(const RowFeatures& features) {
  constexpr double kFurthest = 0.25 * 0.25;
  constexpr int64_t kWindow = 512;
  constexpr int64_t kKept = 8;
  std::vector<int64_t> sorted(features.got.size());
  std::iota(sorted.begin(), sorted.end(), 0);
  const auto values_of = [&](int64_t row) -> const std::vector<double>& {
    return features.got[row];
  };
  std::ranges::stable_sort(sorted, {}, values_of);
  // Of equal rows, those in the same place pair up.
  using Candidate = std::tuple<double, int64_t, int64_t, int64_t>;
  std::vector<Candidate> candidates;
  for (int64_t row = 0; row < std::ssize(features.reference); ++row) {
    const int64_t place =
        std::ranges::lower_bound(sorted, features.reference[row], {}, values_of) - sorted.begin();
    const int64_t first = std::ssize(candidates);
    for (int64_t i = std::max<int64_t>(place - kWindow, 0);
         i < std::min(place + kWindow, std::ssize(sorted)); ++i) {
      const double distance = features.distance(sorted[i], row);
      if (distance <= kFurthest)
        candidates.emplace_back(distance, std::abs(sorted[i] - row), row, sorted[i]);
    }
    std::sort(candidates.begin() + first, candidates.end());
    candidates.resize(std::min(std::ssize(candidates), first + kKept));
  }
  std::ranges::sort(candidates);
  std::vector<bool> got_taken(features.got.size());
  std::vector<bool> reference_taken(features.reference.size());
  RowPairs pairs;
  for (const auto& [distance, offset, reference_row, got_row] : candidates) {
    if (got_taken[got_row] || reference_taken[reference_row]) continue;
    got_taken[got_row] = true;
    reference_taken[reference_row] = true;
    pairs.got.push_back(got_row);
    pairs.reference.push_back(reference_row);
  }
  return pairs;
}

// The axes keep their places, and a batch is folded into the rows.
Tensor take_rows(const Tensor& x, const RowLayout& layout, const std::vector<int64_t>& rows) {
  const Tensor all = permuted(x, layout.order).contiguous();
  const Shape row = layout.row_shape(x);
  const Tensor taken = Tensor::empty(
      x.dtype(), Shape::filled(layout.leading - 1, 1) + Shape{std::ssize(rows)} + row);
  const int64_t bytes = row.elements() * size_of(x.dtype());
  for (int64_t i = 0; i < std::ssize(rows) && bytes > 0; ++i)
    std::memcpy(taken.mutable_data() + (i * bytes), all.data() + (rows[i] * bytes), bytes);
  return permuted(taken, inverse_permutation(layout.order));
}

void match_together(std::span<const RowLayout> layouts, int64_t got_rows, int64_t reference_rows,
                    std::vector<AlignedOutput>& outputs) {
  if (std::ranges::all_of(layouts, &RowLayout::is_ambiguous)) return;
  RowFeatures features;
  features.got.resize(got_rows);
  features.reference.resize(reference_rows);
  for (const RowLayout& layout : layouts)
    features.add(layout, outputs[layout.output].got, outputs[layout.output].reference);
  // Among many lone floats each finds a close partner, however wrong it is.
  if (features.is_integer == std::vector{false} && got_rows == reference_rows) return;
  const RowPairs pairs = pair_rows(features);
  const auto is_padding = [&](int64_t row) {
    return std::ranges::all_of(features.reference[row], [](double x) { return x == 0; });
  };
  const auto unmatched =
      static_cast<double>(got_rows + reference_rows - (2 * std::ssize(pairs.got)));
  const auto matched =
      static_cast<double>(std::ranges::count_if(pairs.reference, std::not_fn(is_padding)));
  for (const RowLayout& layout : layouts) {
    AlignedOutput& output = outputs[layout.output];
    output = {take_rows(output.got, layout, pairs.got),
              take_rows(output.reference, layout, pairs.reference),
              layout.axis(),
              {unmatched, unmatched + matched}};
  }
}

}  // namespace

std::vector<AlignedOutput> align(Outputs got, Outputs reference, const Selections& selections) {
  std::vector<AlignedOutput> outputs;
  std::map<std::pair<int64_t, int64_t>, std::vector<RowLayout>> by_rows;
  for (size_t i = 0; i < reference.size(); ++i) {
    outputs.push_back({got[i], reference[i]});
    if (i >= selections.size()) continue;
    const std::optional<Selection>& selection = selections[i];
    if (!selection) continue;
    auto layout = find_layout(got[i].shape(), reference[i].shape(), *selection);
    if (!layout) continue;
    layout->output = i;
    by_rows[{layout->rows(got[i]), layout->rows(reference[i])}].push_back(*layout);
  }
  for (const auto& [rows, layouts] : by_rows)
    match_together(layouts, rows.first, rows.second, outputs);
  return outputs;
}

}  // namespace narrowcast::analysis
