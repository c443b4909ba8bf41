#pragma once

#include "search/half_hazards.h"
#include "search/target.h"

namespace narrowcast::search {

/// Rules out the recipes that could break a node on inputs that the samples do not show, so that
/// measuring alone would not.
class Obstacles {
 public:
  /// `half` is the target's 16-bit float, or kNone. The model must outlive this.
  Obstacles(const CalibratedModule& model, DType half);

  /// Removes the unsafe recipes from `offer`, and says why in its `obstacle`.
  void apply(const ir::Node& node, Offer& offer) const;

 private:
  bool has_trained_weights(const ir::Node& node, const Offer& offer) const;

  CalibratedModule model_;
  std::vector<bool> index_arithmetic_;
  std::vector<bool> size_deciders_;
  std::vector<bool> counting_;
  std::vector<bool> rounding_;
  std::optional<HalfHazards> half_hazards_;
};

}  // namespace narrowcast::search
