#pragma once

#include <optional>

#include "analysis/attention_products.h"
#include "analysis/growing_values.h"
#include "quantize/recipe.h"
#include "runtime/backend.h"

namespace narrowcast::search {

using quantize::Assignments;
using quantize::Recipe;

/// A module, with what the samples made of its values.
struct CalibratedModule {
  const ir::Module& module;
  const analysis::Calibration& calibration;
  analysis::AttentionProducts attention = analysis::find_attention_products(module);
  std::vector<bool> growing = analysis::find_growing_values(module);
};

/// What a target can do with one node. The search rules out what is unsafe on any target.
struct Offer {
  /// Narrowest first.
  std::vector<Recipe> recipes;
  /// What the node gets if none of those will do. It is wide unless the target has no fp32.
  Recipe fallback;
  /// The constants that the recipes narrow.
  ir::ValueIds weights;
  /// Why its arithmetic cannot be narrowed, whatever the budget.
  std::string obstacle;
};

/// A module as it comes back from the file that it was written to.
struct Written {
  ir::Module module;
  int64_t bytes = 0;
};

/// Another engine in which the budget must hold, or a simulation of one.
struct OtherEngine {
  std::string name;
  /// Fails if the engine refuses the module.
  std::function<std::unique_ptr<runtime::Program>(ir::Module)> load;
  /// A simulation tells no time.
  bool is_real = true;
};

/// All that is known of one engine: what may be written for it, how that is spelled, and where it
/// is measured. The search knows engines only through this.
class Target {
 public:
  virtual ~Target() = default;

  /// Nothing if narrowing does not concern `node`.
  virtual std::optional<Offer> recipes(const CalibratedModule& model,
                                       const ir::Node& node) const = 0;

  /// Gives recipes to the nodes that are no choice of the search, but follow their neighbours.
  virtual void complete(const CalibratedModule& /*model*/, Assignments& /*assignments*/) const {}

  /// How much a recipe is expected to speed up a node's arithmetic, from zero for fp32 to about
  /// one. It stands in for a cost model.
  virtual double speed_gain(const Recipe& recipe) const {
    return 1 - (recipe.activations.bits / 32.0);
  }

  /// Null if nothing is known of the engine's speed.
  virtual runtime::CostModel cost_model() const {
    return backend() ? backend()->cost_model() : nullptr;
  }

  /// The 16-bit float that its recipes compute in, if any.
  virtual DType half_arithmetic() const { return DType::kNone; }
  /// The one that the engine computes in. Repairs make the model fit its range.
  virtual DType half_range() const { return half_arithmetic(); }

  /// Replaces Quantize and Dequantize with what the engine reads. Other values keep their ids.
  virtual ir::Module spell(ir::Module module) const { return module; }

  /// What writing a spelled module and reading it back would give.
  virtual Written write(const ir::Module& module) const = 0;

  /// Where error and time are measured. If it is null, strict mode simulates the engine.
  virtual const runtime::Backend* backend() const { return nullptr; }
  /// The first, if it is real, is timed in place of that.
  virtual std::span<const OtherEngine> engines() const { return {}; }
};

/// The target's own, or else strict mode.
const runtime::Backend& backend_of(const Target& target);

/// `module`, ready to run where the target's times are taken.
std::unique_ptr<runtime::Program> compile_for_timing(const Target& target, ir::Module module);

/// Null if the engine refuses the module.
std::unique_ptr<runtime::Program> try_to_load(const OtherEngine& engine, ir::Module module);

}  // namespace narrowcast::search
