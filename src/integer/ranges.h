#pragma once

#include "analysis/calibration.h"
#include "integer/layer_inputs.h"
#include "integer/network.h"

namespace narrowcast::integer {

/// It always holds zero.
struct Range {
  double low = 0;
  double high = 0;
};

/// What the samples show of a network. Buffers between which codes are only moved are a family,
/// which has one width and one scale.
struct Ranges {
  /// By buffer.
  std::vector<size_t> family_of;
  std::vector<Range> families;
  /// By buffer: at most one for each channel, by which an 8-bit scale is finer than its family's.
  /// The convolutions on both sides absorb them. Empty for any other buffer.
  std::vector<std::vector<double>> channel_scales;
  /// By layer: what a convolution reads, if that is known.
  std::vector<const LayerInput*> layer_inputs;
};

/// `links` put an output in the family of its input, so that its codes can be fed back as they are.
/// `inputs` must outlive the result.
Ranges find_ranges(const Network& network, const analysis::Calibration& calibration,
                   const LayerInputs& inputs, const runtime::Links& links);

}  // namespace narrowcast::integer
