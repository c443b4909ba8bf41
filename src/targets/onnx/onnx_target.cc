#include "targets/onnx/onnx_target.h"

#include "onnx_io/onnx_io.h"
#include "ops/product.h"
#include "passes/equal_constants.h"
#include "targets/onnx/followers.h"
#include "targets/onnx/fp16_device.h"
#include "targets/onnx/offers.h"
#include "targets/onnx/spelling.h"

namespace narrowcast::targets {
namespace {

bool is_depthwise(const ir::Module& module, const ir::Node& node) {
  const Tensor* filters = node.op == ir::Op::Conv ? module.constant(node.inputs[1]) : nullptr;
  return filters && ops::is_depthwise(node.attributes, filters->shape());
}

// Rounding a depthwise convolution's input takes longer than it saves, and adds much error. So it
// is done only where the model would not be an 8-bit one without it.
bool is_minor_depthwise(const search::CalibratedModule& model, const ir::Node& node) {
  constexpr double kMinorShare = 0.1;
  if (!is_depthwise(model.module, node)) return false;
  double all = 0;
  double depthwise = 0;
  ir::for_each_node(model.module.graph, [&](const ir::Node& other) {
    const double work = model.calibration[analysis::key_of(other)].multiply_adds;
    all += work;
    if (is_depthwise(model.module, other)) depthwise += work;
  });
  return depthwise < kMinorShare * all;
}

}  // namespace

OnnxTarget::OnnxTarget(std::vector<RecipeRow> table, const runtime::Backend* backend, TargetId id,
                       std::vector<search::OtherEngine> engines)
    : table_(std::move(table)),
      backend_(backend),
      dialect_(dialect_of(id)),
      engines_(std::move(engines)) {
  if (!dialect_.computes_in_fp16) return;
  const auto simulate = [this](ir::Module module) {
    return backend_of(*this).simulate_strict(as_on_fp16_device(std::move(module)));
  };
  engines_.push_back({"a simulation of " + std::string(info_of(id).title), simulate, false});
}

std::optional<search::Offer> OnnxTarget::recipes(const search::CalibratedModule& model,
                                                 const ir::Node& node) const {
  std::optional<search::Offer> offer = make_offer(table_, dialect_, model, node);
  const auto rounds_to_bytes = [](const quantize::Recipe& recipe) {
    return recipe.activations.dynamic && is_byte(recipe.activations.dtype);
  };
  if (offer && is_minor_depthwise(model, node) &&
      std::erase_if(offer->recipes, rounds_to_bytes) > 0) {
    offer->obstacle = "a depthwise convolution is faster on fp32 activations";
  }
  return offer;
}

void OnnxTarget::complete(const search::CalibratedModule& model,
                          quantize::Assignments& assignments) const {
  if (half_arithmetic() != DType::kNone) follow_half_floats(model, half_arithmetic(), assignments);
  follow_static_products(model, dialect_.requantizing, assignments);
}

double OnnxTarget::speed_gain(const quantize::Recipe& recipe) const {
  if (!recipe.multiplies_narrow()) return 0;
  // A device's speed follows its operands' width.
  if (dialect_.only_qdq)
    return Target::speed_gain(recipe) * (recipe.transforms.changes_weights() ? 0.95 : 1);
  const bool finds_scales_apart = dialect_.packs_blocks && recipe.activations.dynamic;
  // uint8 weights take a slower kernel on some processors, and a transform takes time too.
  return (recipe.weights.dtype == DType::kU8 || finds_scales_apart ? 0.9 : 1) *
         (recipe.transforms.changes_weights() ? 0.95 : 1);
}

DType OnnxTarget::half_arithmetic() const {
  const auto row =
      std::ranges::find_if(table_, [](const RecipeRow& r) { return r.recipe.output.is_half(); });
  return row == table_.end() ? DType::kNone : row->recipe.output.dtype;
}

DType OnnxTarget::half_range() const {
  return dialect_.computes_in_fp16 ? DType::kF16 : half_arithmetic();
}

ir::Module OnnxTarget::spell(ir::Module module) const {
  spell_in_onnx(module, dialect_);
  return module;
}

search::Written OnnxTarget::write(const ir::Module& module) const {
  // Each reader of shared weights has been given its own scales, and each formula its own numbers.
  ir::Module merged = module;
  passes::merge_equal_constants(merged, [](const Tensor&) { return true; });
  auto [read, bytes] = onnx_io::read_back(merged);
  return {std::move(read), bytes};
}

}  // namespace narrowcast::targets
