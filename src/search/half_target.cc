#include "onnx_io/onnx_io.h"
#include "ops/registry.h"
#include "passes/passes.h"
#include "rewrite/index_arithmetic.h"
#include "search/half_hazards.h"
#include "search/target.h"
#include "search/weight_store.h"

namespace narrowcast::search {
namespace {

using ops::Role;

bool is_wide_float(DType dtype) { return is_float(dtype) && !is_half(dtype); }

// ONNX gives a pool's regions the type of its image, so the image cannot be narrowed alone. And
// ONNX Runtime has no scatter that reduces in 16 bits.
bool stays_wide(const Node& node) {
  const bool scatters = node.op == Op::ScatterElements || node.op == Op::ScatterND;
  return node.op == Op::RoiAlign || node.op == Op::MaxRoiPool ||
         (scatters && node.attributes.text("reduction", "none") != "none");
}

class HalfTarget final : public Target {
 public:
  HalfTarget(DType dtype, const Module& module, const analysis::Calibration& calibration)
      : dtype_(dtype),
        module_(module),
        calibration_(calibration),
        hazards_(dtype, module, calibration) {}

  std::optional<Options> survey(const Node& node) const override {
    const ValueId result = analysis::key_of(node);
    const Role role = ops::definition(node.op).role;
    const bool computes = role == Role::kArithmetic || role == Role::kProduct;
    const bool reads_table = role == Role::kMovement && is_weights(node.inputs[0]);
    if (!is_wide_float(module_.dtype(result)) || (!computes && !reads_table) ||
        node.op == Op::DequantizeLinear || stays_wide(node)) {
      return std::nullopt;
    }
    // Reading from a narrow table is no arithmetic.
    const Form narrow{computes ? Activations::kHalf : Activations::kWide, Storage::kHalf};
    Options options{.obstacle = hazards_.obstacle(node)};
    std::ranges::copy_if(node.inputs, std::back_inserter(options.weights),
                         [this](ValueId input) { return is_weights(input); });
    if (module_.is_tosa() || onnx_io::admits(node.op, 0, dtype_, module_.opset))
      options.careless = narrow;
    if (options.obstacle.empty()) options.forms.push_back(narrow);
    if (computes && !options.weights.empty() && calibration_[result].reached &&
        options.obstacle != kComputesIndex) {
      options.forms.push_back({.weights = Storage::kHalf});
    }
    return options;
  }

  Module apply(const Forms& forms) override {
    Module module = module_;
    store_.start();
    Rewriter::apply(
        module,
        [&](Rewriter& rw, Node& node) {
          retype(rw, node, form_for(forms, node));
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

  void retype(Rewriter& rw, Node& node, const Form& form) {
    const Role role = ops::definition(node.op).role;
    if (role == Role::kShape) return;
    if (ops::canonical(node.op) == Op::Cast) {
      if (form.multiplies_narrow()) node.attributes.set("to", ir::number_of(dtype_));
      return;
    }
    const bool half = role == Role::kMovement ? !form.is_wide() || can_follow(rw, node)
                                              : form.multiplies_narrow();
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId& input = node.inputs[i];
      if (!is_wide_float(module_.dtype(input))) continue;
      if (half && !is_position(node, i)) {
        input = as_half(rw, input);
      } else if (!form.is_wide() && is_weights(input)) {
        input = rw.as(as_half(rw, input), module_.dtype(input));
      } else {
        input = as_declared(rw, input);
      }
    }
  }

  // A node that only moves data goes narrow when its data comes narrow.
  bool can_follow(const Rewriter& rw, const Node& node) const {
    if (node.op != Op::Where && !onnx_io::admits(node.op, 0, dtype_, module_.opset)) return false;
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
    return module_.constant(value) ? store_.half(rw, value, dtype_) : rw.as(value, dtype_);
  }

  DType dtype_;
  const Module& module_;
  const analysis::Calibration& calibration_;
  HalfHazards hazards_;
  WeightStore store_;
};

}  // namespace

std::unique_ptr<Target> half_target(DType dtype, const Module& module,
                                    const analysis::Calibration& calibration) {
  return std::make_unique<HalfTarget>(dtype, module, calibration);
}

}  // namespace narrowcast::search
