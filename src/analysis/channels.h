#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "analysis/term.h"

// Which slices of an output hold different kinds of thing, such as pixel boxes, scores and classes.
namespace narrowcast::analysis {

/// Sums over the measured elements that share one index along one axis.
struct Channel {
  /// Of the differences and of the reference.
  Term squares;
  /// How many would be wrong as integers, and how many there are.
  Term misses;
  double sum = 0;
  /// How many are zero in the reference, and on both sides.
  double zeros = 0;
  double shared_zeros = 0;
  double low = INFINITY;
  double high = -INFINITY;
  bool has_fractions = false;

  void add(double got, double reference);
  void merge(const Channel& other);
  auto fields() {
    return std::tie(squares, misses, sum, zeros, shared_zeros, low, high, has_fractions);
  }

  double count() const { return misses.size; }
  /// Whether there are enough values to say that it holds integers.
  bool is_whole() const;
  bool may_be_probabilities() const { return low >= 0 && high <= 1; }
};

/// In ascending order.
using ChannelSet = std::vector<int32_t>;

struct ChannelGroups {
  /// The largest first. An ordinary axis has one.
  std::vector<ChannelSet> by_scale;
  ChannelSet whole;
};

ChannelGroups group_channels(std::span<const Channel> channels);

/// Such as "channels 0 to 3 and 7".
std::string describe_channels(const ChannelSet& channels);

}  // namespace narrowcast::analysis
