#pragma once

#include "integer/plan.h"

// When each layer runs on a microcontroller, and how much of each buffer is then kept.
namespace narrowcast::targets::c {

using integer::BufferId;
using integer::Codes;
using integer::Layer;
using integer::Network;

/// A layer makes line y of its `lines` at tick y * period + lag.
struct Step {
  size_t layer = 0;
  int64_t lines = 1;
  int64_t period = 1;
  int64_t lag = 0;
};

/// Neighbouring layers that take turns, so that only a few lines of what lies between them exist.
struct Band {
  std::vector<Step> steps;
  /// The buffers that live only here, with how many of their lines are kept if that is not all.
  std::map<BufferId, int64_t> rings;
  /// For a band of one layer: an operand that its result overwrites.
  std::optional<BufferId> overwritten;
  /// What its kernels need beside the buffers.
  int64_t scratch_bytes = 0;

  int64_t ticks() const;
};

/// The first and the last layer that needs a buffer.
struct Life {
  size_t first = SIZE_MAX;
  size_t last = 0;
};

struct Schedule {
  /// All layers but the outputs, in order.
  std::vector<Band> bands;
  /// These two are by buffer. A constant takes no bytes.
  std::vector<Life> lives;
  std::vector<int64_t> bytes;
};

/// How many neighbouring taps of a line a dense convolution copies at once.
int64_t taps_in_run(const integer::Convolution& convolution);

/// The one that needs least memory at its peak, with no more bands than that takes.
Schedule make_schedule(const Network& network, const std::vector<Codes>& codes);

}  // namespace narrowcast::targets::c
