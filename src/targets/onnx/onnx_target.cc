#include "targets/onnx/onnx_target.h"

#include "onnx_io/onnx_io.h"
#include "targets/onnx/followers.h"
#include "targets/onnx/offers.h"
#include "targets/onnx/spelling.h"

namespace narrowcast::targets {

std::optional<search::Offer> OnnxTarget::recipes(const search::CalibratedModule& model,
                                                 const ir::Node& node) const {
  return make_offer(table_, model, node);
}

void OnnxTarget::complete(const search::CalibratedModule& model,
                          quantize::Assignments& assignments) const {
  if (half_arithmetic() != DType::kNone) follow_half_floats(model, half_arithmetic(), assignments);
  follow_static_convolutions(model, assignments);
}

double OnnxTarget::speed_gain(const quantize::Recipe& recipe) const {
  if (!recipe.multiplies_narrow()) return 0;
  // uint8 weights take a slower kernel on some processors, and smoothing takes a pass of its own.
  return (recipe.weights.dtype == DType::kU8 ? 0.9 : 1) * (recipe.transforms.smoothing ? 0.95 : 1);
}

DType OnnxTarget::half_arithmetic() const {
  const auto row =
      std::ranges::find_if(table_, [](const RecipeRow& r) { return r.recipe.output.is_half(); });
  return row == table_.end() ? DType::kNone : row->recipe.output.dtype;
}

ir::Module OnnxTarget::spell(ir::Module module) const {
  spell_in_onnx(module);
  return module;
}

search::Written OnnxTarget::write(const ir::Module& module) const {
  auto [read, bytes] = onnx_io::read_back(module);
  return {std::move(read), bytes};
}

}  // namespace narrowcast::targets
