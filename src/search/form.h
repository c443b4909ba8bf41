#pragma once

#include <compare>
#include <map>

#include "analysis/calibration.h"

namespace narrowcast::search {

/// What a node's operands other than weights are rounded to.
enum class Activations : uint8_t {
  kWide,
  kHalf,
  /// uint8 in the calibrated range.
  kStatic,
  /// uint8 in each call's own range.
  kPerCall,
  kFp8,
};

/// How weights are stored, from the widest to the narrowest.
enum class Storage : uint8_t {
  kWide,
  kHalf,
  kInt8,
  /// For products with uint8 activations. Neither can saturate a runtime that adds pairs of
  /// products in 16 bits: int8 from -64 to 64, or all 8 bits as uint8.
  kInt7,
  kUint8,
  kFp8,
  kInt4,
};

/// How one node is narrowed.
struct Form {
  Activations activations = Activations::kWide;
  Storage weights = Storage::kWide;
  /// Rounding that is fitted to the samples. For a convolution, a clipped range and a corrected
  /// bias; for a matrix product, weights that make up for each other.
  bool fitted = false;
  /// The input's outlier channels are moved into the weights.
  bool smoothed = false;

  auto operator<=>(const Form&) const = default;

  bool is_wide() const { return *this == Form{}; }
  bool multiplies_narrow() const { return activations != Activations::kWide; }
  bool is_repaired() const { return fitted || smoothed; }
};

constexpr double bytes_per_weight(Storage storage) {
  if (storage == Storage::kWide) return 4;
  if (storage == Storage::kHalf) return 2;
  return storage == Storage::kInt4 ? 0.625 : 1;  // With a scale for each 32.
}

/// By analysis::key_of. A node that is not there stays wide.
using Forms = std::map<ir::ValueId, Form>;

inline Form form_for(const Forms& forms, const ir::Node& node) {
  const auto found = forms.find(analysis::key_of(node));
  return found == forms.end() ? Form{} : found->second;
}

}  // namespace narrowcast::search
