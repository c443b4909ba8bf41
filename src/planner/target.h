#pragma once

#include <map>
#include <memory>
#include <string>

#include "analysis/calibration.h"

namespace narrowcast::planner {

/// How one node is narrowed.
enum class Choice : uint8_t {
  /// Weights and arithmetic in a 16-bit float.
  kHalf,
  /// uint8 activations, in the calibrated range or in each call's own. 7-bit weights are written
  /// as int8 and 8-bit ones as uint8: neither can saturate a runtime that adds products in 16 bits.
  kStatic7Bit,
  kStatic8Bit,
  kPerCall7Bit,
  kPerCall8Bit,
  /// Only the weights are stored narrow.
  kWeightsOnly,
  kWide,
};

constexpr bool multiplies_narrow(Choice choice) { return choice < Choice::kWeightsOnly; }

/// A node that the format could apply to.
struct Site {
  const ir::Node* node = nullptr;
  /// Narrowest first. Empty if the node must stay wide.
  std::vector<Choice> choices;
  /// Why its arithmetic cannot be narrowed, whatever the budget.
  std::string obstacle;
  /// What narrowing its weights saves.
  double saved_bytes = 0;
};

/// By analysis::key_of. A node that is not there stays wide.
using Choices = std::map<ir::ValueId, Choice>;

/// A format that a calibrated module can be narrowed to. Both must outlive it.
class Target {
 public:
  virtual ~Target() = default;
  /// The site that `node` is, if any.
  virtual std::optional<Site> survey(const ir::Node& node) const = 0;
  virtual ir::Module apply(const Choices& choices) = 0;
};

std::unique_ptr<Target> half_target(DType dtype, const ir::Module& module,
                                    const analysis::Calibration& calibration);
std::unique_ptr<Target> int8_target(const ir::Module& module,
                                    const analysis::Calibration& calibration);

inline Choice choice_for(const Choices& choices, const ir::Node& node) {
  const auto found = choices.find(analysis::key_of(node));
  return found == choices.end() ? Choice::kWide : found->second;
}

inline constexpr const char* kUnreached = "no sample reaches it";
inline constexpr const char* kComputesIndex = "it computes a shape or an index";

}  // namespace narrowcast::planner
