#include "analysis/diagnosis.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "analysis/calibration.h"
#include "analysis/channel_ranges.h"
#include "base/errors.h"
#include "formats/elements.h"
#include "ops/registry.h"
#include "rewrite/index_arithmetic.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::analysis {
namespace {

using ir::kAbsent;
using ir::Op;
using ir::ValueId;

constexpr double kSmallestNormal = 0x1p-14;  // fp16's.

// Between unrelated values, a result this much smaller than an operand comes about one time
// in 50.
constexpr double kShrinkage = 16;

void append_elements(std::vector<double>& all, const Tensor& tensor) {
  if (!tensor) return;
  all.resize(all.size() + tensor.size());
  Reader(tensor).read_into(0, tensor.size(), DType::kF64, all.data() + all.size() - tensor.size());
}

// The finite element of the largest magnitude.
double extreme_of(const std::vector<double>& values) {
  double extreme = 0;
  for (const double value : values) {
    if (std::isfinite(value) && std::abs(value) > std::abs(extreme)) extreme = value;
  }
  return extreme;
}

double rounded(double value, DType half) {
  return Tensor::scalar(value).contiguous(half).to_vector<double>()[0];
}

// True if even the largest of `values` is too small for fp16's full precision.
bool is_subnormal(const std::vector<double>& values) {
  const double extreme = std::abs(extreme_of(values));
  return extreme > 0 && extreme < kSmallestNormal;
}

double error_between(const std::vector<double>& got, const std::vector<double>& reference) {
  ErrorMeter meter;
  meter.add(Tensor::borrow(DType::kF64, {std::ssize(got), 1}, got.data()),
            Tensor::borrow(DType::kF64, {std::ssize(reference), 1}, reference.data()));
  return meter.error();
}

// The gap between a 16-bit float's values just above one.
double epsilon_of(DType half) { return half == DType::kF16 ? 0x1p-10 : 0x1p-7; }

bool is_sum(Op op) { return ops::canonical(op) == Op::Add || ops::canonical(op) == Op::Sub; }

}  // namespace

std::string readable(double number) {
  if (std::abs(number) < 1000 || std::abs(number) >= 1e9) return fmt::format("{:.3g}", number);
  return fmt::format("{}{}", number < 0 ? "-" : "",
                     fmt::group_digits(std::llround(std::abs(number))));
}

Diagnosis::Diagnosis(const ir::Module& original, Trace& trace, const Calibration& ranges)
    : module_(original),
      trace_(trace),
      ranges_(ranges),
      readers_(original.values.size()),
      index_arithmetic_(find_index_arithmetic(original)),
      summaries_(original.values.size()) {
  ir::for_each_node(original.graph, [&](const ir::Node& node) {
    for (const ValueId input : node.inputs) {
      if (input != kAbsent) readers_[input].push_back(&node);
    }
  });
}

void Diagnosis::note_local_result(ValueId id, const Tensor& local, const Tensor& reference) {
  summaries_[id].merge(difference_of(local, reference));
}

std::vector<size_t> Diagnosis::occurrences_of(ValueId id) const {
  constexpr size_t kMostElements = 1 << 20;
  const auto all = trace_.tape().occurrences(id);
  size_t elements = 0;
  for (const auto& occurrence : all) elements += occurrence.view.tensor.size();
  const size_t stride = 1 + (elements / kMostElements);
  std::vector<size_t> chosen;
  for (size_t i = (all.size() - 1) % stride; i < all.size(); i += stride) chosen.push_back(i);
  return chosen;
}

std::vector<double> Diagnosis::elements(ValueId id) const {
  if (const Tensor* constant = module_.constant(id)) return constant->to_vector<double>();
  std::vector<double> all;
  for (const size_t occurrence : occurrences_of(id))
    append_elements(all, trace_.reference(id, occurrence));
  return all;
}

std::vector<double> Diagnosis::local_elements(ValueId id) const {
  std::vector<double> all;
  for (const size_t occurrence : occurrences_of(id))
    append_elements(all, trace_.local_result(0, id, occurrence));
  return all;
}

bool Diagnosis::is_out_of_range(ValueId id) const {
  constexpr double kLargeError = 0.01;
  const Difference& summary = summaries_[id];
  return summary.overflows ||
         (summary.peak > 0 && summary.peak < kSmallestNormal &&
          summary.squares.error > kLargeError * kLargeError * summary.squares.size);
}

std::pair<Cause, std::string> Diagnosis::cause_of(const ir::Node& node,
                                                  const Counterpart& counterpart,
                                                  bool nonlinear) const {
  Finding finding;
  if (const DType half = counterpart.half; half != DType::kNone) {
    finding = overflow(node, half);
    if (!finding) finding = underflow(node, half, nonlinear);
    if (!finding) finding = lost_integers(node, half);
  }
  if (!finding && counterpart.quantizes_input) finding = clipping(counterpart);
  if (!finding && counterpart.quantizes_input) finding = uneven_channels(node);
  if (!finding) finding = lone_extremes(node, counterpart);
  if (!finding) finding = cancellation(node);
  if (finding) return *finding;
  const std::vector<double> reference = elements(key_of(node));
  const double error = error_between(local_elements(key_of(node)), reference);
  return {Cause::kRounding,
          fmt::format("rounding to {} changes its result, which reaches {}, by {}%",
                      counterpart.format, readable(extreme_of(reference)), readable(100 * error))};
}

Diagnosis::Finding Diagnosis::overflow(const ir::Node& node, DType half) const {
  const double limit = limits_of(half).highest;
  const auto beyond = [&](ValueId id, std::string_view subject) -> Finding {
    const double here = is_float(module_.dtype(id)) ? extreme_of(elements(id)) : 0;
    if (id == kAbsent || std::max(std::abs(here), summaries_[id].peak) <= limit)
      return std::nullopt;
    const double extreme = extreme_of(std::vector{here, ranges_[id].low, ranges_[id].high});
    return {{Cause::kOverflow, fmt::format("{} {}; {} ends at {}", subject, readable(extreme),
                                           format_name(half), readable(limit))}};
  };
  for (const ValueId input : node.inputs) {
    if (Finding finding = module_.constant(input) ? beyond(input, "its constant is") : std::nullopt)
      return finding;
  }
  Finding finding = beyond(key_of(node), "reaches");
  for (size_t i = 0; i < node.inputs.size() && !finding; ++i) {
    finding = beyond(node.inputs[i], "its input reaches");
  }
  return finding;
}

Diagnosis::Finding Diagnosis::underflow(const ir::Node& node, DType half, bool nonlinear) const {
  const std::vector<double> own = local_elements(key_of(node));
  const std::vector<double> reference = elements(key_of(node));
  if (half != DType::kF16 || own.size() != reference.size()) return std::nullopt;
  double smallest = INFINITY;
  size_t flushed = 0;
  size_t subnormal = 0;
  for (size_t i = 0; i < own.size(); ++i) {
    if (reference[i] == 0 || std::abs(reference[i]) >= kSmallestNormal) continue;
    ++subnormal;
    flushed += own[i] == 0 ? 1 : 0;
    smallest = std::min(smallest, std::abs(reference[i]));
  }
  for (const ValueId input : node.inputs) {
    const Tensor* constant = module_.constant(input);
    const double value = constant && constant->size() == 1 ? elements(input)[0] : 0;
    if (value != 0 && rounded(value, half) == 0 && flushed > 0) {
      return {{Cause::kUnderflow,
               fmt::format("its constant {:.3g} rounds to 0; fp16 starts at 6e-08", value)}};
    }
    if (constant && node.op != Op::Add && is_subnormal(elements(input))) {
      return {
          {Cause::kUnderflow,
           fmt::format("its constant reaches only {:.3g}, and loses digits below fp16's 6.1e-05",
                       extreme_of(elements(input)))}};
    }
  }
  if (flushed > 0 && (nonlinear || 2 * subnormal > own.size())) {
    return {{Cause::kUnderflow,
             fmt::format("{} of {} values, down to {:.3g}, round to 0; fp16 starts at 6e-08",
                         flushed, own.size(), smallest)}};
  }
  if (2 * subnormal <= own.size()) return std::nullopt;
  return {{Cause::kUnderflow,
           fmt::format("its values, down to {:.3g}, lose digits below fp16's 6.1e-05", smallest)}};
}

bool Diagnosis::is_angle(ValueId id, int most_moves) const {
  return std::ranges::any_of(readers_[id], [&](const ir::Node* reader) {
    const bool moves = most_moves > 0 && ops::definition(reader->op).role == ops::Role::kMovement;
    return reader->op == Op::Sin || reader->op == Op::Cos ||
           (moves && is_angle(key_of(*reader), most_moves - 1));
  });
}

Diagnosis::Finding Diagnosis::lost_integers(const ir::Node& node, DType half) const {
  const std::vector<double> reference = elements(key_of(node));
  const double extreme = std::abs(extreme_of(reference));
  const double exact = 2 / epsilon_of(half);
  if (extreme > exact &&
      std::ranges::all_of(reference, [](double x) { return x == std::floor(x); })) {
    return {{Cause::kIntegerPrecision,
             fmt::format("holds whole numbers up to {}; {} has them all only up to {}",
                         readable(extreme), format_name(half), readable(exact))}};
  }
  if (extreme == 0 ||
      (!index_arithmetic_[key_of(node)] && !(is_angle(key_of(node), 3) && extreme > exact / 8)))
    return std::nullopt;
  return {{Cause::kIntegerPrecision,
           fmt::format("computes a size or a position of up to {}, where {} has steps of {}",
                       readable(extreme), format_name(half),
                       readable(std::ldexp(epsilon_of(half), std::ilogb(extreme))))}};
}

// Looks a few nodes downstream for the subtraction that magnifies this node's rounding.
Diagnosis::Finding Diagnosis::cancellation(const ir::Node& node) const {
  constexpr int kMostSteps = 3;
  ir::ValueIds frontier{key_of(node)};
  for (int step = 0; step < kMostSteps; ++step) {
    for (const ValueId value : std::exchange(frontier, {})) {
      for (const ir::Node* reader : readers_[value]) {
        const bool sums = is_sum(reader->op);
        if (Finding finding = sums ? cancellation_in(*reader, value) : std::nullopt) return finding;
        if (Finding finding = lost_offset(*reader, value)) return finding;
        const Op op = ops::canonical(reader->op);
        if (op == Op::Mul || op == Op::Div || op == Op::Pow ||
            ops::definition(reader->op).role == ops::Role::kMovement) {
          frontier.push_back(key_of(*reader));
        }
      }
    }
  }
  return is_sum(node.op) ? cancellation_in(node, node.inputs[0]) : std::nullopt;
}

Diagnosis::Finding Diagnosis::cancellation_in(const ir::Node& sum, ValueId operand) const {
  const reference::Tape& tape = trace_.tape();
  if (tape.occurrences(operand).empty() || tape.occurrences(sum.output()).empty())
    return std::nullopt;
  const Tensor first_operand = trace_.reference(operand, 0);
  const Tensor result = trace_.reference(sum.output(), 0);
  const std::vector<double> a = broadcast_to(first_operand, result.shape()).to_vector<double>();
  const std::vector<double> y = result.to_vector<double>();
  std::vector<std::pair<double, double>> cancelled;
  for (size_t i = 0; i < y.size(); ++i) {
    if (kShrinkage * std::abs(y[i]) < std::abs(a[i]))
      cancelled.emplace_back(std::abs(y[i]), std::abs(a[i]));
  }
  if (cancelled.empty() || 5 * cancelled.size() < y.size()) return std::nullopt;
  const auto median = cancelled.begin() + (std::ssize(cancelled) / 2);
  std::ranges::nth_element(cancelled, median);
  const auto [left, from] = *median;
  return {
      {Cause::kCancellation,
       fmt::format("its rounding is magnified at {}, where values near {} cancel to {}",
                   in_quotes(module_.values[sum.output()].name), readable(from), readable(left))}};
}

// A norm or a softmax takes the mean away, and a logarithm near one does much the same.
Diagnosis::Finding Diagnosis::lost_offset(const ir::Node& reader, ValueId operand) const {
  constexpr Op kCentring[] = {Op::LayerNormalization, Op::InstanceNormalization,
                              Op::BatchNormalization, Op::Softmax,
                              Op::LogSoftmax,         Op::Log};
  if (std::ranges::count(kCentring, reader.op) == 0 || reader.inputs[0] != operand)
    return std::nullopt;
  const std::vector<double> values = elements(operand);
  const auto count = static_cast<double>(values.size());
  const double offset =
      reader.op == Op::Log ? 1 : std::reduce(values.begin(), values.end()) / count;
  double squares = 0;
  for (const double value : values) squares += (value - offset) * (value - offset);
  const double spread = std::sqrt(squares / count);
  if (!(kShrinkage * spread < std::abs(offset))) return std::nullopt;
  return {{Cause::kCancellation,
           fmt::format("its values lie within about {} of {}, which {} takes away",
                       readable(spread), readable(offset), reader.origin)}};
}

Diagnosis::Finding Diagnosis::clipping(const Counterpart& counterpart) const {
  if (!counterpart.input_range) return std::nullopt;
  const auto [value, low, high] = *counterpart.input_range;
  const std::vector<double> input = elements(value);
  double clipped = 0;
  std::pair<double, double> furthest;
  for (const double x : input) {
    const double excess = std::abs(x - std::clamp(x, std::min(low, high), high));
    clipped += excess * excess;
    furthest = std::max(furthest, {excess, x});
  }
  const double rounding = static_cast<double>(input.size()) * std::pow((high - low) / 255, 2) / 12;
  if (!(clipped > rounding)) return std::nullopt;
  return {
      {Cause::kClipping, fmt::format("its input reaches {}, but its codes cover only {} to {}",
                                     readable(furthest.second), readable(low), readable(high))}};
}

// Outliers that belong to no input channel: in the weights, or in a few rows.
Diagnosis::Finding Diagnosis::lone_extremes(const ir::Node& node,
                                            const Counterpart& counterpart) const {
  constexpr double kSpread = 50;
  if (!counterpart.format.starts_with("int") ||
      ops::definition(node.op).role != ops::Role::kProduct)
    return std::nullopt;
  for (const ValueId operand : {node.inputs[0], second_operand(node)}) {
    const bool is_weights = module_.constant(operand) != nullptr;
    std::vector<double> sizes = elements(operand);
    std::erase_if(sizes, [](double x) { return x == 0 || !std::isfinite(x); });
    if (sizes.empty() || (!is_weights && !counterpart.quantizes_input)) continue;
    const double extreme = extreme_of(sizes);
    // The upper quartile, as much of an activation may be next to zero.
    const auto typical = sizes.begin() + (std::ssize(sizes) * 3 / 4);
    std::ranges::nth_element(sizes, typical, {}, [](double x) { return std::abs(x); });
    if (std::abs(extreme) < kSpread * std::abs(*typical)) continue;
    return {{Cause::kOutliers,
             fmt::format("a few of its {} reach {}, while three quarters stay below {}",
                         is_weights ? "weights" : "inputs", readable(extreme),
                         readable(std::abs(*typical)))}};
  }
  return std::nullopt;
}

Diagnosis::Finding Diagnosis::uneven_channels(const ir::Node& node) const {
  constexpr double kSpread = 8;
  ChannelRanges ranges;
  for (const size_t occurrence : occurrences_of(node.inputs[0])) {
    const Tensor input = trace_.reference(node.inputs[0], occurrence);
    if (input.rank() == 0) return std::nullopt;
    ranges.add(input, node.op == Op::Conv ? 1 : -1);
  }
  std::vector<double> peaks = ranges.peaks;
  std::erase(peaks, 0);
  if (peaks.size() < 2) return std::nullopt;
  std::ranges::sort(peaks);
  const double top = peaks.back();
  const double typical = peaks[peaks.size() / 2];
  const double small = peaks[peaks.size() / 4];
  const auto large = std::ranges::count_if(peaks, [&](double peak) { return 3 * peak > top; });
  if (top > kSpread * typical && 10 * large <= std::ssize(peaks)) {
    return {{Cause::kOutliers,
             fmt::format("input channel {} reaches {} and the median channel {}, on one scale",
                         std::ranges::max_element(ranges.peaks) - ranges.peaks.begin(),
                         readable(top), readable(typical))}};
  }
  if (top <= 2 * kSpread * small) return std::nullopt;
  return {{Cause::kMixedRanges,
           fmt::format("some input channels reach {} and a quarter stay below {}, on one scale",
                       readable(top), readable(small))}};
}

}  // namespace narrowcast::analysis
