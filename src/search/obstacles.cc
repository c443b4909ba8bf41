#include "search/obstacles.h"

#include "rewrite/index_arithmetic.h"
#include "search/size_deciders.h"

namespace narrowcast::search {

Obstacles::Obstacles(const CalibratedModule& model, DType half)
    : model_(model),
      index_arithmetic_(find_index_arithmetic(model.module)),
      size_deciders_(find_size_deciders(model.module, model.calibration)) {
  if (half != DType::kNone) half_hazards_.emplace(half, model.module, model.calibration);
}

void Obstacles::apply(const ir::Node& node, Offer& offer) const {
  const ir::ValueId result = analysis::key_of(node);
  const auto rule_out_all = [&](const char* reason) {
    offer.recipes.clear();
    offer.obstacle = reason;
  };
  if (index_arithmetic_[result]) return rule_out_all("it computes a shape or an index");
  if (size_deciders_[result]) return rule_out_all("a tensor's size is rounded from its result");
  if (!model_.calibration[result].reached) return rule_out_all("no sample reaches it");

  const auto rule_out = [&](const std::string& reason, auto is_unsafe) {
    if (std::erase_if(offer.recipes, is_unsafe) > 0) offer.obstacle = reason;
  };
  const auto is_finite = [&](ir::ValueId value) { return model_.calibration[value].all_finite; };
  if (!std::ranges::all_of(offer.weights, is_finite)) {
    rule_out("its table holds NaN or infinity",
             [](const Recipe& recipe) { return recipe.weights.is_quantized(); });
  }
  if (node.input(0) != ir::kAbsent && !is_finite(node.inputs[0])) {
    rule_out("a sample puts NaN or infinity in its input",
             [](const Recipe& recipe) { return recipe.activations.is_quantized(); });
  }
  if (const std::string hazard = half_hazards_ ? half_hazards_->obstacle(node) : "";
      !hazard.empty()) {
    rule_out(hazard, [](const Recipe& recipe) { return recipe.output.is_half(); });
  }
}

}  // namespace narrowcast::search
