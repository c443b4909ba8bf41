#include "analysis/output_meter.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/scores.h"
#include "tensor/views.h"

namespace narrowcast::analysis {
namespace {

using Kind = Part::Kind;

// The share of integers that one value must have to be their background.
constexpr double kNearlyAll = 0.8;

size_t hash_of(const Part& part) {
  size_t hash = (Shape::kMaxRank * static_cast<size_t>(part.kind)) + part.axis;
  for (const int32_t channel : part.channels) hash = (1'000'003 * hash) + channel + 1;
  return hash;
}

// Over the measured elements of one row.
double mean_of_row(const std::vector<double>& row_values, const Comparison& values, int64_t first,
                   int64_t length) {
  Term sum;
  for (int64_t i = first; i < first + length; ++i) {
    if (values.is_measured(i)) sum.merge({row_values[i], 1});
  }
  return sum.ratio();
}

// Random signs on the elements of `part`, and zeros elsewhere.
std::vector<double> signs_over(const Part& part, const Comparison& values, const Shape& shape,
                               Random& random) {
  const int64_t count = shape.elements();
  std::vector<double> signs = random_signs(count, random);
  if (part.kind == Kind::kCentredRows) {
    const int64_t length = shape.empty() ? 1 : shape.back();
    if (length < kLongRow) return std::vector<double>(count);
    for (int64_t first = 0; first < count; first += length) {
      const double mean = mean_of_row(signs, values, first, length);
      for (double& sign : std::span(signs).subspan(first, length)) sign -= mean;
    }
  } else if (part.kind == Kind::kChannels) {
    const int64_t inner = shape.from(part.axis + 1).elements();
    for (int64_t first = 0; first < count; first += inner) {
      if (!std::ranges::binary_search(part.channels, first / inner % shape[part.axis]))
        std::fill_n(signs.begin() + first, inner, 0);
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    const bool counts =
        part.kind == Kind::kBesideExtremes ? values.is_beside_extremes(i) : values.is_measured(i);
    if (!counts) signs[i] = 0;
  }
  return signs;
}

}  // namespace

std::string Part::describe() const {
  switch (kind) {
    case Kind::kValues:
      return "its values";
    case Kind::kValuesAgainstZero:
      return "its values, which should be zero";
    case Kind::kCentredRows:
      return "its rows, less their means";
    case Kind::kBesideExtremes:
      return "its values, less a few huge ones";
    case Kind::kChannels:
      return fmt::format("{} of axis {}", describe_channels(channels), axis);
    case Kind::kWholeChannels:
      return fmt::format("the whole numbers in {} of axis {}", describe_channels(channels), axis);
    case Kind::kIntegers:
      return background ? fmt::format("its elements other than {}", *background) : "its elements";
    case Kind::kUnmatchedRows:
      break;
  }
  return "rows that were lost or added";
}

OutputMeter::OutputMeter(const AlignedOutput& output)
    : samples_(1),
      rows_(output.unmatched),
      is_integer_(!is_float(output.reference.dtype())),
      elements_(static_cast<double>(output.reference.size())),
      finite_elements_(elements_) {
  if (is_integer_) {
    const std::vector<int64_t> reference = output.reference.to_vector<int64_t>();
    if (output.got.shape() != output.reference.shape() || is_float(output.got.dtype()))
      fault_ = "its shape or type";
    const auto got = fault_.empty() ? output.got.to_vector<int64_t>() : reference;
    for (size_t i = 0; i < got.size(); ++i) integers_.merge({got[i] != reference[i] ? 1. : 0., 1});
    count_majority<int64_t>(got, reference);
  } else {
    const Comparison values(output.got, output.reference);
    fault_ = values.fault;
    add_floats(values, output.reference.shape(), output.row_axis);
    is_distribution_ = all_.may_be_probabilities() && rows_are_probabilities(output.reference);
    // Masked elements and those that the fault spoiled may be finite, though not measured.
    if (all_.count() == 0) {
      finite_elements_ = static_cast<double>(std::ranges::count_if(
          output.reference.to_vector<double>(), [](double x) { return std::isfinite(x); }));
    }
    note_sample({Kind::kValues});
  }
  for (const Part& part : parts()) {
    if (part.kind != Kind::kValues) note_sample(part);
  }
}

void OutputMeter::add_floats(const Comparison& values, const Shape& shape, int64_t row_axis) {
  // A longer axis is time or a vocabulary, whose quiet stretches are no parts.
  constexpr int64_t kMostChannels = 2048;
  const Shape sizes = shape.empty() ? Shape{1} : shape;
  for (int64_t axis = 0; axis < sizes.size(); ++axis) {
    const bool has_channels = sizes[axis] > 1 && sizes[axis] <= kMostChannels && axis != row_axis;
    axes_.emplace_back(has_channels ? sizes[axis] : 0);
  }
  const int64_t length = sizes.back();
  const Shape outer = sizes.slice(0, sizes.size() - 1);
  Dims index = Dims::filled(outer.size(), 0);
  std::vector<Channel>& columns = axes_.back();
  for (int64_t first = 0; first < std::ssize(values.got); first += length, advance(index, outer)) {
    Channel row;
    for (int64_t i = first; i < first + length; ++i) {
      if (!values.is_measured(i)) continue;
      row.add(values.got[i], values.reference[i]);
      if (values.is_beside_extremes(i)) {
        beside_extremes_.merge(
            {std::pow(values.got[i] - values.reference[i], 2), std::pow(values.reference[i], 2)});
      }
      if (!columns.empty()) columns[i - first].add(values.got[i], values.reference[i]);
    }
    all_.merge(row);
    for (int64_t axis = 0; axis < outer.size(); ++axis) {
      if (!axes_[axis].empty()) axes_[axis][index[axis]].merge(row);
    }
  }
  samples_with_extremes_ = values.extremes_from > 0 ? 1 : 0;
  if (length >= kLongRow) add_centred(values, length);
  integers_ = all_.misses;
  if (!all_.has_fractions) count_majority<double>(values.got, values.reference);
}

void OutputMeter::add_centred(const Comparison& values, int64_t length) {
  for (int64_t first = 0; first < std::ssize(values.got); first += length) {
    const double got_mean = mean_of_row(values.got, values, first, length);
    const double mean = mean_of_row(values.reference, values, first, length);
    for (int64_t i = first; i < first + length; ++i) {
      if (!values.is_measured(i)) continue;
      const double expected = values.reference[i] - mean;
      const double difference = values.got[i] - got_mean - expected;
      centred_.merge({difference * difference, expected * expected});
    }
  }
}

// By Boyer and Moore's vote.
template <class T>
void OutputMeter::count_majority(std::span<const T> got, std::span<const T> reference) {
  T leader = 0;
  int64_t lead = 0;
  for (const T value : reference) {
    if (lead == 0) leader = value;
    lead += value == leader ? 1 : -1;
  }
  double expected = 0;
  double both = 0;
  for (size_t i = 0; i < reference.size(); ++i) {
    expected += reference[i] == leader ? 1 : 0;
    both += reference[i] == leader && got[i] == leader ? 1 : 0;
  }
  if (2 * expected > elements_) majorities_[static_cast<int64_t>(leader)] = {expected, both};
}

void OutputMeter::note_sample(const Part& part) {
  Term sample = term(part);
  // A few wrong decisions fall into one sample by chance.
  if (part.is_count()) sample.error = std::max(0.0, sample.error - (2 * std::sqrt(sample.error)));
  worst_[hash_of(part)].add(sample);
}

void OutputMeter::merge(const OutputMeter& other) {
  // Samples that each show other parts must not fill the memory.
  constexpr size_t kMostParts = 256;
  if (other.samples_ == 0) return;
  if (samples_ == 0) {
    *this = other;
    return;
  }
  samples_ += other.samples_;
  if (fault_.empty()) fault_ = other.fault_;
  all_.merge(other.all_);
  if (axes_.size() != other.axes_.size()) axes_.clear();
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    if (axes_[axis].size() != other.axes_[axis].size()) axes_[axis].clear();
    for (size_t i = 0; i < axes_[axis].size(); ++i) axes_[axis][i].merge(other.axes_[axis][i]);
  }
  centred_.merge(other.centred_);
  beside_extremes_.merge(other.beside_extremes_);
  samples_with_extremes_ += other.samples_with_extremes_;
  is_distribution_ &= other.is_distribution_;
  integers_.merge(other.integers_);
  for (const auto& [value, counts] : other.majorities_) {
    majorities_[value].first += counts.first;
    majorities_[value].second += counts.second;
  }
  rows_.merge(other.rows_);
  for (const auto& [hash, worst] : other.worst_) {
    if (worst_.size() < kMostParts || worst_.contains(hash)) worst_[hash].merge(worst);
  }
  elements_ += other.elements_;
  finite_elements_ += other.finite_elements_;
}

Part OutputMeter::integer_part() const {
  Part part{Kind::kIntegers};
  for (const auto& [value, counts] : majorities_) {
    if (counts.first >= kNearlyAll * integers_.size) part.background = value;
  }
  return part;
}

void OutputMeter::add_channel_parts(std::vector<Part>& parts) const {
  for (int64_t axis = 0; axis < std::ssize(axes_); ++axis) {
    ChannelGroups groups = group_channels(axes_[axis]);
    if (groups.by_scale.size() < 2 && groups.whole.empty()) continue;
    for (ChannelSet& channels : groups.by_scale) {
      Part part{Kind::kChannels, axis, std::move(channels)};
      if (term(part).size > 0) parts.push_back(std::move(part));
    }
    // Flags that are nearly always zero stand apart from classes and indices.
    Part dense{Kind::kWholeChannels, axis};
    Part sparse{Kind::kWholeChannels, axis, {}, 0};
    for (const int32_t i : groups.whole) {
      const Channel& channel = axes_[axis][i];
      (channel.zeros >= kNearlyAll * channel.count() ? sparse : dense).channels.push_back(i);
    }
    for (const Part& part : {dense, sparse}) {
      if (!part.channels.empty()) parts.push_back(part);
    }
  }
}

std::vector<Part> OutputMeter::parts() const {
  if (adopted_) return *adopted_;
  std::vector<Part> parts;
  if (is_discrete()) {
    parts.push_back(integer_part());
  } else {
    if (!is_distribution_) add_channel_parts(parts);
    if (parts.empty())
      parts.push_back({all_.squares.size > 0 ? Kind::kValues : Kind::kValuesAgainstZero});
    // In a few samples such a gap opens by chance.
    if (2 * samples_with_extremes_ >= samples_ && beside_extremes_.size > 0)
      parts.push_back({Kind::kBesideExtremes});
    // Of a constant row nothing is left but the rounding of its mean, which is no signal.
    if (centred_.size > 1e-20 * all_.squares.size) parts.push_back({Kind::kCentredRows});
  }
  if (rows_.size > 0) parts.push_back({Kind::kUnmatchedRows});
  return parts;
}

Term OutputMeter::term(const Part& part) const {
  switch (part.kind) {
    case Kind::kValues:
      return all_.squares;
    case Kind::kValuesAgainstZero:
      return {all_.squares.error, all_.count()};
    case Kind::kCentredRows:
      return centred_;
    case Kind::kBesideExtremes:
      return beside_extremes_;
    case Kind::kIntegers: {
      const auto found = part.background ? majorities_.find(*part.background) : majorities_.end();
      return {integers_.error,
              integers_.size - (found == majorities_.end() ? 0 : found->second.second)};
    }
    case Kind::kUnmatchedRows:
      return rows_;
    case Kind::kChannels:
    case Kind::kWholeChannels:
      break;
  }
  Term sum;
  if (part.axis >= std::ssize(axes_) || part.channels.back() >= std::ssize(axes_[part.axis]))
    return sum;
  for (const int32_t i : part.channels) {
    const Channel& channel = axes_[part.axis][i];
    sum.merge(part.is_count() ? channel.misses : channel.squares);
    if (part.background) sum.size -= channel.shared_zeros;
  }
  return sum;
}

double OutputMeter::worst_sample(const Part& part) const {
  const auto found = worst_.find(hash_of(part));
  if (found == worst_.end()) return 0;
  return part.error_of(found->second.ratio(part.is_count() || may_be_probabilities()));
}

Figure OutputMeter::figure() const {
  if (!fault_.empty()) return {INFINITY, fault_};
  std::vector<Part> judged = parts();
  Figure worst{-1};
  bool has_wrong_integers = false;
  for (const Part& part : judged) {
    const double error = part.error_of(term(part).ratio());
    has_wrong_integers |= part.is_count() && error > 0;
    if (error > worst.error) worst = {error, part.describe()};
  }
  // A sample alone may be too small to show the parts.
  if (!has_wrong_integers) judged.push_back({Kind::kValues});
  for (const Part& part : judged) {
    const double error = worst_sample(part);
    if (error / kBudgetsForOneSample <= worst.error) continue;
    worst = {error / kBudgetsForOneSample,
             fmt::format("{} in one sample, which is {:.3g}% off and counts a quarter",
                         part.describe(), 100 * error)};
  }
  return worst;
}

double OutputMeter::surrogate(const OutputMeter& whole) const {
  if (!fault_.empty()) return INFINITY;
  double sum = 0;
  for (const Part& part : whole.parts()) {
    const Term own = term(part);
    const double size = whole.term(part).size;
    // A share grows with the noise's amplitude, so its square adds up over nodes.
    sum += part.is_count() ? own.ratio() * own.error / std::max({size, own.size, 1.0})
                           : Term{own.error, size}.ratio();
  }
  return sum;
}

// The mean square of a random sign vector's product with an error is the error's squared norm.
Tensor OutputMeter::probe(const Tensor& reference, double gain, Random& random) const {
  if (is_integer_ || reference.size() == 0) return {};
  const Comparison values(reference, reference);
  const Shape& shape = reference.shape();
  std::vector<double> gradient(reference.size());
  for (const Part& part : parts()) {
    const double size = term(part).size;
    if (part.is_count() || size == 0) continue;
    const std::vector<double> signs = signs_over(part, values, shape, random);
    const double weight = gain / std::sqrt(size);
    for (int64_t i = 0; i < reference.size(); ++i) gradient[i] += weight * signs[i];
  }
  return Tensor::of(shape, gradient);
}

}  // namespace narrowcast::analysis
