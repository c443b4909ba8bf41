#include "ops/registry.h"
#include "passes/passes.h"
#include "planner/half_hazards.h"
#include "planner/target.h"
#include "rewrite/rewriter.h"

namespace narrowcast::planner {
namespace {

using ops::Role;

bool is_wide_float(DType dtype) { return is_float(dtype) && !is_half(dtype); }

// The operands that have the node's own type. A Resize's others are positions.
size_t data_operands(const Node& node) { return node.op == Op::Resize ? 1 : node.inputs.size(); }

class HalfTarget final : public Target {
 public:
  HalfTarget(DType dtype, const Module& module, const analysis::Calibration& calibration)
      : dtype_(dtype),
        module_(module),
        calibration_(calibration),
        hazards_(dtype, module, calibration) {}

  std::optional<Site> survey(const Node& node) const override {
    const ValueId result = analysis::key_of(node);
    const Role role = ops::definition(node.op).role;
    Site site{&node};
    for (const ValueId input : node.inputs) {
      if (!is_weights(input)) continue;
      const Tensor& weights = *module_.constant(input);
      site.saved_bytes += static_cast<double>(weights.bytes() - (2 * weights.size()));
    }
    const bool computes = role == Role::kArithmetic || role == Role::kProduct;
    const bool reads_table = role == Role::kMovement && is_weights(node.inputs[0]);
    if (!is_wide_float(module_.dtype(result)) || (!computes && !reads_table) ||
        node.op == Op::DequantizeLinear) {
      return std::nullopt;
    }
    site.obstacle = hazards_.obstacle(node);
    if (site.obstacle.empty()) site.choices.push_back(Choice::kHalf);
    if (computes && site.saved_bytes > 0 && calibration_[result].reached &&
        site.obstacle != kComputesIndex) {
      site.choices.push_back(Choice::kWeightsOnly);
    }
    return site;
  }

  Module apply(const Choices& choices) override {
    Module module = module_;
    constants_.clear();
    Rewriter::apply(
        module,
        [&](Rewriter& rw, Node& node) {
          retype(rw, node, choice_for(choices, node));
          return false;
        },
        [&](Rewriter& rw, ValueId value, ValueId, bool) { return as_declared(rw, value); });
    passes::eliminate_dead_code(module);
    return module;
  }

 private:
  bool is_weights(ValueId value) const {
    constexpr int64_t kFewestWeights = 64;
    const Tensor* constant = module_.constant(value);
    return constant && is_wide_float(constant->dtype()) && constant->size() >= kFewestWeights &&
           hazards_.holds(value);
  }

  void retype(Rewriter& rw, Node& node, Choice choice) {
    const Role role = ops::definition(node.op).role;
    if (role == Role::kShape) return;
    if (node.op == Op::Cast) {
      if (choice == Choice::kHalf) node.attributes.set("to", ir::number_of(dtype_));
      return;
    }
    const bool half = choice == Choice::kHalf || (role == Role::kMovement && can_follow(rw, node));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId& input = node.inputs[i];
      if (!is_wide_float(module_.dtype(input))) continue;
      if (half && i < data_operands(node)) {
        input = as_half(rw, input);
      } else if (choice == Choice::kWeightsOnly && is_weights(input)) {
        input = rw.as(as_half(rw, input), module_.dtype(input));
      } else {
        input = as_declared(rw, input);
      }
    }
  }

  // A node that only moves data goes narrow when its data comes narrow.
  bool can_follow(const Rewriter& rw, const Node& node) const {
    bool any_narrow = false;
    for (const ValueId input : node.inputs) {
      if (!is_wide_float(module_.dtype(input))) continue;
      const bool narrow = rw.module().dtype(input) == dtype_;
      if (!narrow && !(module_.constant(input) && hazards_.holds(input))) return false;
      any_narrow |= narrow;
    }
    return any_narrow;
  }

  ValueId as_declared(Rewriter& rw, ValueId value) const {
    return rw.as(value, module_.dtype(value));
  }

  ValueId as_half(Rewriter& rw, ValueId value) {
    const Tensor* constant = module_.constant(value);
    if (!constant) return rw.as(value, dtype_);
    const auto [entry, is_new] = constants_.try_emplace(value);
    if (is_new) {
      Tensor& rounded = rounded_[value];
      if (!rounded) rounded = constant->contiguous(dtype_);
      entry->second = rw.constant(rounded, module_.values[value].name);
    }
    return entry->second;
  }

  DType dtype_;
  const Module& module_;
  const analysis::Calibration& calibration_;
  HalfHazards hazards_;
  std::map<ValueId, Tensor> rounded_;     // Kept from one trial to the next.
  std::map<ValueId, ValueId> constants_;  // In the module being built.
};

}  // namespace

std::unique_ptr<Target> half_target(DType dtype, const Module& module,
                                    const analysis::Calibration& calibration) {
  return std::make_unique<HalfTarget>(dtype, module, calibration);
}

}  // namespace narrowcast::planner
