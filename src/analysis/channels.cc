#include "analysis/channels.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace narrowcast::analysis {
namespace {

// In a table this narrow each column is a quantity of its own.
constexpr size_t kWidestTable = 32;

// Zeros do not count, as a ReLU that seldom fires is on the same scale as the others.
double live_count(const Channel& channel) { return std::max(channel.count() - channel.zeros, 1.0); }
double scale_of(const Channel& channel) {
  return std::sqrt(channel.squares.size / live_count(channel));
}

double variance_of(const Channel& channel) {
  return (channel.squares.size - (channel.sum * channel.sum / channel.count())) / channel.count();
}

// The least ratio between two scales. It may be large by chance among a few values, or where the
// channels vary alike and the mean of one happens to be near zero, as that of a logit may.
double least_gap(const Channel& small, const Channel& large) {
  const double gap = variance_of(large) > 9 * variance_of(small) ? 8 : 64;
  return std::max(gap, std::pow(1e4, 1 / std::min(live_count(small), live_count(large))));
}

// A class's probability stays near zero or near one, where a position has its values in between.
bool may_be_coordinate(const Channel& channel) {
  const double mean = channel.sum / channel.count();
  return variance_of(channel) < std::min(mean * mean, mean * (1 - mean) / 2);
}

// Whether the `larger` channels are boxes or points, scaled to 0..1, and no common classes. Points
// are spread evenly, in any order, and two to four coordinates share a score. Of a box only the
// position need be spread, and it lies in a block or on both sides of the scores.
bool are_coordinates(std::span<const Channel> channels, ChannelSet larger) {
  std::ranges::sort(larger);
  size_t blocks = 1;
  for (size_t i = 1; i < larger.size(); ++i) blocks += larger[i] == larger[i - 1] + 1 ? 0 : 1;
  const size_t spread =
      std::ranges::count_if(larger, [&](int32_t i) { return may_be_coordinate(channels[i]); });
  if (larger.size() == 2) return spread == 2 && (larger[1] == 1 || channels.size() == 3);
  constexpr double kLeastSide = 0.01;
  if (std::ranges::any_of(larger, [&](int32_t i) { return channels[i].high < kLeastSide; }))
    return false;
  const size_t scores = channels.size() - larger.size();
  if (4 * spread >= 3 * larger.size() && larger.size() >= 2 * scores && larger.size() <= 4 * scores)
    return true;
  const bool starts_with_box = larger.size() >= 4 && larger[3] == larger[0] + 3;
  return starts_with_box && blocks <= 2 && 2 * spread >= larger.size();
}

// `order` has the largest scale first.
std::vector<ChannelSet> split_at_gaps(std::span<const Channel> channels, const ChannelSet& order) {
  // How many gaps a group may span, so that small steps cannot add up.
  const double widest_span = channels.size() <= kWidestTable ? 2 : 16;
  // Classes whose probability never reaches this are rare, and not on another scale.
  constexpr double kNotableProbability = 0.25;
  // No detector reports a score below this.
  constexpr double kLeastScore = 1e-3;
  // What is left of an exact zero in FP64.
  const double noise = 1e-12 * std::min(scale_of(channels[order[0]]), 1.0);

  size_t last_notable = 0;
  for (size_t i = 0; i < order.size(); ++i) {
    if (channels[order[i]].high >= kNotableProbability) last_notable = i;
  }
  std::vector<ChannelSet> groups{{order[0]}};
  for (size_t i = 1; i < order.size(); ++i) {
    const Channel& channel = channels[order[i]];
    const Channel& previous = channels[order[i - 1]];
    const auto is_far_below = [&](const Channel& large, double gaps) {
      return gaps * least_gap(channel, large) * scale_of(channel) < scale_of(large);
    };
    const bool is_far =
        is_far_below(previous, 1) || is_far_below(channels[groups.back()[0]], widest_span);
    // The tail of a sigmoid varies by orders of magnitude, and a small quantity does not.
    const bool is_steady = channel.count() >= 8 && channel.high < 20 * channel.low;
    const bool is_rare_class = channel.may_be_probabilities() && previous.may_be_probabilities() &&
                               i > last_notable && !is_steady;
    // Beside coordinates there is no common class for it to be rarer than.
    const auto is_a_score = [&] {
      return channel.high >= kLeastScore && (i == 4 || is_far_below(previous, 1)) &&
             are_coordinates(channels, {order.begin(), order.begin() + static_cast<ptrdiff_t>(i)});
    };
    if (is_far && scale_of(channel) > noise && (!is_rare_class || is_a_score()))
      groups.emplace_back();
    groups.back().push_back(order[i]);
  }
  return groups;
}

// A part is put in as a block, or takes a fair share. A few scattered channels are dead features.
bool is_a_part(const ChannelSet& group, size_t channels) {
  const bool is_block = std::cmp_equal(group.back() - group.front() + 1, group.size());
  const bool at_edge = group.front() == 0 || std::cmp_equal(group.back() + 1, channels);
  return channels <= kWidestTable || 16 * group.size() >= channels ||
         (is_block && (group.size() > 1 || at_edge));
}

}  // namespace

void Channel::add(double got, double reference) {
  // Beyond this every fp32 number is whole.
  constexpr double kLargestWhole = 1 << 24;
  const double difference = got - reference;
  squares.merge({difference * difference, reference * reference});
  misses.merge({std::min(2 * std::abs(difference), 1.0), 1});
  sum += reference;
  zeros += reference == 0 ? 1 : 0;
  shared_zeros += reference == 0 && got == 0 ? 1 : 0;
  low = std::min(low, reference);
  high = std::max(high, reference);
  has_fractions =
      has_fractions || std::abs(reference) >= kLargestWhole || reference != std::floor(reference);
}

void Channel::merge(const Channel& other) {
  squares.merge(other.squares);
  misses.merge(other.misses);
  sum += other.sum;
  zeros += other.zeros;
  shared_zeros += other.shared_zeros;
  low = std::min(low, other.low);
  high = std::max(high, other.high);
  has_fractions |= other.has_fractions;
}

bool Channel::is_whole() const { return !has_fractions && count() >= 8 && squares.size > 0; }

ChannelGroups group_channels(std::span<const Channel> channels) {
  ChannelGroups groups;
  ChannelSet order;
  for (int32_t i = 0; i < std::ssize(channels); ++i) {
    if (channels[i].count() > 0) (channels[i].is_whole() ? groups.whole : order).push_back(i);
  }
  if (order.empty()) return groups;
  std::ranges::stable_sort(order, std::greater{}, [&](int32_t i) { return scale_of(channels[i]); });
  for (ChannelSet& group : split_at_gaps(channels, order)) {
    std::ranges::sort(group);
    if (groups.by_scale.empty() || is_a_part(group, channels.size())) {
      groups.by_scale.push_back(std::move(group));
      continue;
    }
    ChannelSet& larger = groups.by_scale.back();
    const auto middle = larger.insert(larger.end(), group.begin(), group.end());
    std::inplace_merge(larger.begin(), middle, larger.end());
  }
  return groups;
}

std::string describe_channels(const ChannelSet& channels) {
  constexpr size_t kMostRuns = 4;
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < channels.size(); first = ++last) {
    if (runs.size() == kMostRuns) {
      runs.push_back(fmt::format("{} more", channels.size() - first));
      break;
    }
    while (last + 1 < channels.size() && channels[last + 1] == channels[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(channels[first])
                                 : fmt::format("{} to {}", channels[first], channels[last]));
  }
  return fmt::format("channel{} {}{}{}", channels.size() == 1 ? "" : "s",
                     fmt::join(runs.begin(), runs.end() - 1, ", "), runs.size() > 1 ? " and " : "",
                     runs.back());
}

}  // namespace narrowcast::analysis
