#pragma once

#include <unordered_map>

#include "tosa/use.h"

namespace narrowcast::tosa {

/// Bounds on the absolute values of a graph's integers, from their types, the constants and the
/// operators so far. They show which operators can break no REQUIRE, and so need no checks.
class Magnitudes {
 public:
  /// Notes the bound of `result`, which `use` defines. True if the operator has conditions on its
  /// integers and no input can break them.
  bool prove(const Use& use, ir::ValueId result);

 private:
  /// The bound of a result if there is a proof, and otherwise nothing.
  using Proof = std::optional<double>;

  double of(const Use& use, size_t input) const;
  double centred(const Use& use, size_t input, size_t zero_point) const;
  Proof of_operator(const Use& use) const;
  Proof of_product(const Use& use) const;
  Proof of_multiplication(const Use& use) const;
  Proof of_rescale(const Use& use) const;

  std::unordered_map<ir::ValueId, double> known_;
};

}  // namespace narrowcast::tosa
