#include "targets/onnx/offers.h"

#include <fmt/format.h>

#include "analysis/product_inputs.h"
#include "formats/elements.h"
#include "onnx_io/onnx_io.h"
#include "ops/registry.h"
#include "quantize/input_transform.h"
#include "quantize/weight_layout.h"

namespace narrowcast::targets {
namespace {

using ir::Op;
using ops::Role;
using quantize::Recipe;
using quantize::WeightRounding;
using search::Offer;

// ONNX gives a pool's regions the type of its image, so the image cannot be narrowed alone. And
// ONNX Runtime has no scatter that reduces in 16 bits.
bool must_stay_wide(const ir::Node& node) {
  const bool scatters = node.op == Op::ScatterElements || node.op == Op::ScatterND;
  return node.op == Op::RoiAlign || node.op == Op::MaxRoiPool || node.op == Op::DequantizeLinear ||
         (scatters && node.attributes.text("reduction", "none") != "none");
}

class OfferMaker {
 public:
  OfferMaker(const Dialect& dialect, const search::CalibratedModule& model, const ir::Node& node)
      : dialect_(dialect),
        growing_(model.growing),
        module_(model.module),
        calibration_(model.calibration),
        attention_(model.attention),
        node_(node),
        role_(ops::definition(node.op).role),
        operands_(quantize::weight_operands(module_, node)) {}

  std::optional<Offer> make(std::span<const RecipeRow> table) {
    for (const RecipeRow& row : table) {
      row.nodes == Nodes::kAll ? consider_floats(row.recipe) : consider_weights(row);
    }
    return is_concerned_ ? std::optional(std::move(offer_)) : std::nullopt;
  }

 private:
  void add(const Recipe& recipe, const ir::ValueIds& weights) {
    if (std::ranges::count(offer_.recipes, recipe) == 0) offer_.recipes.push_back(recipe);
    note_weights(weights);
  }

  void note_weights(const ir::ValueIds& weights) {
    is_concerned_ = true;
    for (const ir::ValueId id : weights) {
      if (std::ranges::count(offer_.weights, id) == 0) offer_.weights.push_back(id);
    }
  }

  // A 16-bit float, which any large constant can be stored in.
  void consider_floats(Recipe recipe) {
    constexpr int64_t kFewestWeights = 64;
    ir::ValueIds weights;
    std::ranges::copy_if(node_.inputs, std::back_inserter(weights), [&](ir::ValueId input) {
      const Tensor* constant = module_.constant(input);
      return constant && is_other_float(constant->dtype(), recipe.weights.dtype) &&
             constant->size() >= kFewestWeights && holds(recipe.weights.dtype, calibration_[input]);
    });
    const bool computes = role_ == Role::kArithmetic || role_ == Role::kProduct;
    const bool reads_table =
        role_ == Role::kMovement && !weights.empty() && weights[0] == node_.inputs[0];
    if (!is_other_float(module_.dtype(analysis::key_of(node_)), recipe.weights.dtype) ||
        (!computes && !reads_table) || must_stay_wide(node_)) {
      return;
    }
    note_weights(weights);
    if (recipe.output.is_wide()) {
      if (computes && !weights.empty()) add(recipe, weights);
    } else if (is_onnx(node_.op) &&
               !onnx_io::admits(node_.op, 0, recipe.output.dtype, module_.opset)) {
      offer_.obstacle = fmt::format("ONNX has no {} form of it", format_name(recipe.output.dtype));
    } else {
      if (reads_table) recipe.activations = {};  // That is no arithmetic.
      add(recipe, weights);
    }
  }

  void consider_weights(const RecipeRow& row) {
    if (!is_float(module_.dtype(analysis::key_of(node_))) ||
        (role_ != Role::kProduct && operands_.empty())) {
      return;
    }
    ir::ValueIds weights;
    for (const auto& operand : operands_) weights.push_back(node_.inputs[operand.index]);
    note_weights(weights);
    if (operands_.empty()) return consider_activations(row);
    if (offer_.obstacle.empty() && row.recipe.multiplies_narrow() && role_ == Role::kProduct &&
        !is(row.nodes) && !is(Nodes::kConvolutions) && !is(Nodes::kMatrixProducts)) {
      offer_.obstacle =
          fmt::format("it has no recipe with {}-bit operands", row.recipe.activations.bits);
    }
    if (!is(row.nodes) || !can_store(row.recipe)) return;
    if (row.recipe.multiplies_narrow()) offer_.obstacle.clear();
    Recipe recipe = row.recipe;
    if (recipe.transforms.rotation && !can_rotate()) recipe.transforms.rotation = false;
    Recipe nearest = recipe;
    nearest.rounding = WeightRounding::kNearest;
    const bool can_use_gptq =
        analysis::multiplies_by_matrix(module_, node_) && calibration_[node_.inputs[0]].all_finite;
    // The narrowest candidate needs no GPTQ, so that a model which fits with it is spared the work.
    if (offer_.recipes.empty() || !can_use_gptq) add(nearest, weights);
    if (can_use_gptq) add(recipe, weights);
  }

  // A product with no weights.
  void consider_activations(const RecipeRow& row) {
    if (row.nodes == Nodes::kProducts && is(row.nodes)) {
      add({.activations = row.recipe.activations}, {});
      offer_.obstacle.clear();
    } else if (offer_.recipes.empty()) {
      offer_.obstacle = "it has no weights";
    }
  }

  bool is(Nodes nodes) const {
    const bool is_conv = node_.op == Op::Conv;
    const bool is_matrix_product = analysis::multiplies_by_matrix(module_, node_) &&
                                   node_.attributes.real("alpha", 1) == 1 &&
                                   node_.attributes.real("beta", 1) == 1;
    switch (nodes) {
      case Nodes::kConvolutions:
        return is_conv;
      case Nodes::kMatrixProducts:
        return is_matrix_product;
      case Nodes::kLinearLayers:
        return is_matrix_product && !is_conv;
      case Nodes::kNormalizedLinearLayers:
        return is(Nodes::kLinearLayers) && !growing_[node_.inputs[0]];
      case Nodes::kSequenceConvolutions:
        return is_conv && !is_matrix_product && reads_sequence();
      case Nodes::kImageConvolutions:
        return is_conv && !is_matrix_product && !reads_sequence();
      case Nodes::kProducts:
        return has_rows_to_round();
      default:
        return true;
    }
  }

  // It has one spatial axis to speak of, or one whose length is open, as a spectrogram has.
  bool reads_sequence() const {
    const Shape kernel = module_.constant(node_.inputs[1])->shape().from(2);
    if (kernel.size() == 1 || kernel.elements() == 1) return true;
    const Shape& seen = calibration_[node_.inputs[0]].last_shape;
    const Shape sizes = module_.shape(node_.inputs[0]).value_or(Shape{kDynamic, kDynamic}).from(2);
    return std::ranges::count(sizes, kDynamic) == 1 ||
           (seen.size() > 2 && std::ranges::count(seen.from(2), 1) >= kernel.size() - 1);
  }

  bool has_rows_to_round() const {
    if (role_ != Role::kProduct || module_.constant(node_.inputs[0])) return false;
    switch (node_.op) {
      // Any other product of two activations may sum over tokens, whose padding would set its
      // scales.
      case Op::MatMul:
        return !operands_.empty() || attention_.contains(node_.output());
      case Op::Attention:
        return true;
      default:
        return !operands_.empty() && !node_.attributes.flag("transA");
    }
  }

  // A file rotates through a Reshape, for which the rank must be known.
  bool can_rotate() const {
    const Shape shape = module_.shape(node_.inputs[0]).value_or(Shape{});
    return !shape.empty() && quantize::rotation_for(operands_[0].depth(module_, node_)) > 1;
  }

  bool can_store(const Recipe& recipe) const {
    const Encoding& encoding = recipe.weights;
    return std::ranges::all_of(operands_, [&](const quantize::WeightOperand& operand) {
      const ir::ValueId id = node_.inputs[operand.index];
      const Tensor& weights = *module_.constant(id);
      const int64_t depth = operand.depth(module_, node_);
      if (encoding.is_half()) return holds(encoding.dtype, calibration_[id]);
      if (!holds(DType::kF32, calibration_[id])) return false;
      if (dialect_.only_qdq && node_.op == Op::Gather) return false;
      if (dialect_.packs_blocks && encoding.per == Granularity::kBlock)
        return depth % encoding.block == 0;
      // ONNX cannot gather from 4-bit tables. And filling up a short block takes a few nodes.
      if (encoding.per == Granularity::kBlock) {
        constexpr int64_t kFewestPadded = 1024;
        return node_.op != Op::Gather &&
               (depth % encoding.block == 0 ||
                (2 * depth >= encoding.block && weights.size() >= kFewestPadded));
      }
      return depth > 1 || recipe.multiplies_narrow();  // A scale for each weight saves nothing.
    });
  }

  const Dialect& dialect_;
  const std::vector<bool>& growing_;
  const ir::Module& module_;
  const analysis::Calibration& calibration_;
  const analysis::AttentionProducts& attention_;
  const ir::Node& node_;
  Role role_;
  std::vector<quantize::WeightOperand> operands_;
  Offer offer_;
  bool is_concerned_ = false;
};

}  // namespace

std::optional<Offer> make_offer(std::span<const RecipeRow> table, const Dialect& dialect,
                                const search::CalibratedModule& model, const ir::Node& node) {
  return OfferMaker(dialect, model, node).make(table);
}

bool holds(DType dtype, const analysis::Statistics& constant) {
  return constant.peak() <= limits_of(dtype).highest;
}

}  // namespace narrowcast::targets
