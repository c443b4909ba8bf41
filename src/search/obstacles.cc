#include "search/obstacles.h"

#include <cmath>

#include "passes/passes.h"
#include "rewrite/index_arithmetic.h"
#include "search/counts.h"
#include "search/size_deciders.h"
#include "tensor/reader.h"

namespace narrowcast::search {
namespace {

bool has_fractions(const Tensor& weights) {
  const Reader reader(weights);
  for (int64_t i = 0; i < weights.size(); ++i) {
    double scratch = 0;
    const double weight = *reader.read(i, 1, &scratch);
    if (weight != std::floor(weight)) return true;
  }
  return false;
}

// By result: the nodes that spell a rounding or a rotation which the model has already. Narrowed,
// they would no longer be recognised, and would run one by one.
std::vector<bool> find_spelled_rounding(const ir::Module& module) {
  std::vector<bool> spelled(module.values.size());
  std::vector<bool> is_dequantized(module.values.size());
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    if (node.op == ir::Op::DequantizeLinear) is_dequantized[node.output()] = true;
  });
  if (std::ranges::count(is_dequantized, true) == 0) return spelled;
  ir::Module lifted = module;
  passes::run(lifted, {{"lift", passes::lift}});
  const std::vector<int> used_before = ir::count_uses(module);
  const std::vector<int> uses = ir::count_uses(lifted);
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    const ir::ValueId result = analysis::key_of(node);
    // A product of codes is lifted with its scales, but its weights may still get fewer bits.
    if (result != ir::kAbsent && node.input(0) != ir::kAbsent)
      spelled[result] =
          uses[result] == 0 && used_before[result] > 0 && !is_dequantized[node.inputs[0]];
  });
  return spelled;
}

}  // namespace

Obstacles::Obstacles(const CalibratedModule& model, DType half)
    : model_(model),
      index_arithmetic_(find_index_arithmetic(model.module)),
      size_deciders_(find_size_deciders(model.module, model.calibration)),
      counting_(find_counting_nodes(model.module, model.calibration)),
      rounding_(find_spelled_rounding(model.module)) {
  if (half != DType::kNone) half_hazards_.emplace(half, model.module, model.calibration);
}

// Such a layer is a detector's head, say, and is no more exact than those before it. A product
// with whole numbers may well compute an index.
bool Obstacles::has_trained_weights(const ir::Node& node, const Offer& offer) const {
  return is_layer(node, model_.calibration) &&
         std::ranges::any_of(offer.weights, [&](ir::ValueId id) {
           return has_fractions(*model_.module.constant(id));
         });
}

void Obstacles::apply(const ir::Node& node, Offer& offer) const {
  const ir::ValueId result = analysis::key_of(node);
  const auto rule_out_all = [&](const char* reason) {
    offer.recipes.clear();
    offer.obstacle = reason;
  };
  if (index_arithmetic_[result] && !has_trained_weights(node, offer))
    return rule_out_all("it computes a shape or an index");
  if (rounding_[result]) return rule_out_all("it is part of a rounding that the model has already");
  if (size_deciders_[result]) return rule_out_all("a tensor's size is rounded from its result");
  constexpr const char* kCounts = "it computes with positions or lengths";
  if (counting_[result] && !is_layer(node, model_.calibration)) return rule_out_all(kCounts);

  const auto rule_out = [&](const std::string& reason, auto is_unsafe) {
    if (std::erase_if(offer.recipes, is_unsafe) > 0) offer.obstacle = reason;
  };
  if (counting_[result])
    rule_out(kCounts, [](const Recipe& recipe) { return recipe.output.is_half(); });
  if (!model_.calibration[result].reached) {
    // It may still read weights that are measured in another branch.
    std::erase_if(offer.recipes, std::mem_fn(&Recipe::multiplies_narrow));
    offer.obstacle = "no sample reaches it";
  }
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
