#include "analysis/row_matching.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <set>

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
  bool is_top_k = false;

  int64_t axis() const { return order[leading - 1]; }
  int64_t rows(const Tensor& x) const {
    return permuted(x.shape(), order).slice(0, leading).elements();
  }
  int64_t batch(const Tensor& x) const { return leading > 1 ? x.shape()[0] : 1; }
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
  if (axis == rank) {  // There may be just one row.
    for (axis = rank - 1; axis >= 0 && known[axis] != kDynamic;) --axis;
  }
  if (axis < 0 || !may_hold_rows(axis)) return std::nullopt;

  const bool has_batch = axis > 0 && (is_top_k || may_hold_rows(0));
  RowLayout layout{
      .order = has_batch ? Dims{0, axis} : Dims{axis},
      .is_ambiguous = has_batch && !is_top_k && !differs && axis == rank - 1 && reference[axis] > 1,
      .is_top_k = is_top_k};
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

using Row = std::vector<double>;

// Rows that hold only their place in the batch.
std::vector<Row> numbered_rows(int64_t count, int64_t batch) {
  std::vector<Row> rows(count);
  for (int64_t row = 0; row < count; ++row) {
    const int64_t item = row * batch / count;
    rows[row] = {static_cast<double>(item)};
  }
  return rows;
}

// The features by which rows are told apart, each over its RMS in the reference. They follow the
// row's place in the batch.
struct RowFeatures {
  std::vector<Row> got;
  std::vector<Row> reference;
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
    if (got[got_row][0] != reference[reference_row][0]) return INFINITY;
    double sum = 0;
    for (size_t i = 0; i < is_integer.size(); ++i) {
      const double difference = got[got_row][i + 1] - reference[reference_row][i + 1];
      sum += is_integer[i] && difference != 0 ? 1 : difference * difference;
    }
    return sum / static_cast<double>(std::max<size_t>(is_integer.size(), 1));
  }
};

struct RowPairs {
  std::vector<int64_t> got;
  std::vector<int64_t> reference;
};

// A list of fixed length is filled up with one row, repeated to the end of each batch item.
std::set<Row> padding_of(const RowFeatures& features) {
  std::set<Row> padding;
  if (features.got.size() != features.reference.size()) return padding;
  for (const std::vector<Row>* rows : {&features.got, &features.reference}) {
    for (size_t i = 1; i < rows->size(); ++i) {
      const bool is_last = i + 1 == rows->size() || (*rows)[i + 1][0] != (*rows)[i][0];
      if (is_last && (*rows)[i] == (*rows)[i - 1]) padding.insert((*rows)[i]);
    }
  }
  return padding;
}

// Moves the rows that are equal from `left` to the result.
RowPairs pair_equal_rows(const RowFeatures& features, RowPairs& left) {
  std::multimap<Row, int64_t> waiting;
  for (const int64_t row : left.got) waiting.emplace(features.got[row], row);
  RowPairs pairs;
  std::erase_if(left.reference, [&](int64_t row) {
    const auto found = waiting.find(features.reference[row]);
    if (found == waiting.end()) return false;
    pairs.got.push_back(found->second);
    pairs.reference.push_back(row);
    waiting.erase(found);
    return true;
  });
  left.got.clear();
  for (const auto& [values, row] : waiting) left.got.push_back(row);
  return pairs;
}

// Greedily, the closest pairs first. Each row looks at its neighbours in sorted order and keeps a
// few, so that time and memory stay linear in a long list.
RowPairs pair_rows(const RowFeatures& features, RowPairs left) {
  constexpr double kFurthest = 0.25 * 0.25;
  constexpr int64_t kWindow = 512;
  constexpr int64_t kKept = 8;
  RowPairs pairs = pair_equal_rows(features, left);
  const std::vector<int64_t>& sorted = left.got;
  const auto values_of = [&](int64_t row) -> const Row& { return features.got[row]; };
  std::vector<std::tuple<double, int64_t, int64_t>> candidates;
  for (const int64_t row : left.reference) {
    const int64_t place =
        std::ranges::lower_bound(sorted, features.reference[row], {}, values_of) - sorted.begin();
    const int64_t first = std::ssize(candidates);
    for (int64_t i = std::max<int64_t>(place - kWindow, 0);
         i < std::min(place + kWindow, std::ssize(sorted)); ++i) {
      const double distance = features.distance(sorted[i], row);
      if (distance <= kFurthest) candidates.emplace_back(distance, row, sorted[i]);
    }
    std::sort(candidates.begin() + first, candidates.end());
    candidates.resize(std::min(std::ssize(candidates), first + kKept));
  }
  std::ranges::sort(candidates);
  std::vector<bool> got_taken(features.got.size());
  std::vector<bool> reference_taken(features.reference.size());
  for (const auto& [distance, reference_row, got_row] : candidates) {
    if (got_taken[got_row] || reference_taken[reference_row]) continue;
    got_taken[got_row] = true;
    reference_taken[reference_row] = true;
    pairs.got.push_back(got_row);
    pairs.reference.push_back(reference_row);
  }
  return pairs;
}

// Where one row was lost and another added, those between them have moved by a place. This pairs
// equally many rows in their order, as an edit distance does, if that explains most of their error.
std::optional<RowPairs> pair_shifted_rows(const RowFeatures& features) {
  constexpr int64_t kMostShift = 8;
  constexpr double kLeastError = 0.05 * 0.05;
  const int64_t count = std::ssize(features.got);
  double in_place = 0;
  for (int64_t row = 0; row < count; ++row) in_place += features.distance(row, row);
  if (in_place < kLeastError) return std::nullopt;
  const double gap = in_place / (2 * kMostShift);
  // The least cost of all from row i of the result and row j of the reference on.
  std::vector<std::array<double, (2 * kMostShift) + 1>> costs(count);
  const auto cost = [&](int64_t i, int64_t j) -> double {
    if (std::abs(i - j) > kMostShift) return INFINITY;
    if (i == count || j == count) return gap * static_cast<double>(std::abs(i - j));
    return costs[i][j - i + kMostShift];
  };
  const auto paired = [&](int64_t i, int64_t j) {
    return features.distance(i, j) + cost(i + 1, j + 1);
  };
  const auto skipped = [&](int64_t i, int64_t j) {
    return gap + std::min(cost(i + 1, j), cost(i, j + 1));
  };
  for (int64_t i = count; i-- > 0;) {
    for (int64_t j = std::min(i + kMostShift + 1, count);
         j-- > std::max<int64_t>(i - kMostShift, 0);)
      costs[i][j - i + kMostShift] = std::min(paired(i, j), skipped(i, j));
  }
  RowPairs pairs;
  double left = 0;
  for (int64_t i = 0, j = 0; i < count && j < count;) {
    if (skipped(i, j) < paired(i, j)) {
      ++(cost(i + 1, j) < cost(i, j + 1) ? i : j);
      continue;
    }
    left += features.distance(i, j);
    pairs.got.push_back(i++);
    pairs.reference.push_back(j++);
  }
  const bool explains =
      pairs.got != pairs.reference && 2 * std::ssize(pairs.got) >= count && 10 * left <= in_place;
  return explains ? std::optional(pairs) : std::nullopt;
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
  // Rows that are compared by position count too, or the share would be of the changed samples
  // only.
  for (const RowLayout& layout : layouts)
    outputs[layout.output].unmatched = {0, static_cast<double>(reference_rows)};
  const bool is_ambiguous = std::ranges::all_of(layouts, &RowLayout::is_ambiguous);
  const AlignedOutput& any = outputs[layouts[0].output];
  RowFeatures features{numbered_rows(got_rows, layouts[0].batch(any.got)),
                       numbered_rows(reference_rows, layouts[0].batch(any.reference))};
  for (const RowLayout& layout : layouts)
    features.add(layout, outputs[layout.output].got, outputs[layout.output].reference);
  // Among many lone floats each finds a close partner, however wrong it is. Of the best few labels,
  // with no scores beside them, the order is all that there is.
  const bool is_lone = features.is_integer.size() == 1;
  std::optional<RowPairs> shifted;
  if (is_ambiguous ||
      (is_lone && got_rows == reference_rows && (!features.is_integer[0] || layouts[0].is_top_k))) {
    if (is_lone && !layouts[0].is_top_k) shifted = pair_shifted_rows(features);
    if (!shifted) return;
  }
  const std::set<Row> padding = is_lone ? std::set<Row>{} : padding_of(features);
  const auto real_rows = [&](const std::vector<Row>& rows) {
    std::vector<int64_t> real;
    for (int64_t row = 0; row < std::ssize(rows); ++row) {
      if (!padding.contains(rows[row])) real.push_back(row);
    }
    return real;
  };
  const RowPairs real{real_rows(features.got), real_rows(features.reference)};
  const RowPairs pairs = shifted ? *shifted : pair_rows(features, real);
  const auto matched = static_cast<double>(pairs.got.size());
  const double unmatched =
      static_cast<double>(real.got.size() + real.reference.size()) - (2 * matched);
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
