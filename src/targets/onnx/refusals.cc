#include "targets/onnx/refusals.h"

#include <fmt/format.h>

#include "formats/encoding.h"
#include "ops/registry.h"

namespace narrowcast::targets {
namespace {

using ir::Op;

// Each returns what an engine refuses in a node, or nothing.
using Rule = std::string (*)(const ir::Module&, const ir::Node&);

std::string bf16_arithmetic(const ir::Module& module, const ir::Node& node) {
  const ops::Role role = ops::definition(node.op).role;
  const bool computes = role == ops::Role::kArithmetic || role == ops::Role::kProduct;
  const bool is_bf16 = node.op != Op::Cast && module.dtype(node.output()) == DType::kBF16;
  return computes && is_bf16 ? "bf16 arithmetic" : "";
}

std::string in_tensorrt(const ir::Module& module, const ir::Node& node) {
  constexpr Op kIntegerOperators[] = {Op::ConvInteger, Op::DynamicQuantizeLinear, Op::MatMulInteger,
                                      Op::QLinearConv, Op::QLinearMatMul};
  if (std::ranges::count(kIntegerOperators, node.op) > 0) return std::string(name_of(node.op));
  const DType read = module.dtype(node.input(0));
  if (node.op == Op::Cast && (read == DType::kI8 || read == DType::kI16 || is_nibble(read)))
    return fmt::format("a Cast from {}", name_of(read));
  if (node.op != Op::QuantizeLinear && node.op != Op::DequantizeLinear) return "";
  const DType codes = node.op == Op::QuantizeLinear ? module.dtype(node.output()) : read;
  if (codes != DType::kI8 && codes != DType::kI4 && !is_minifloat(codes))
    return fmt::format("{} codes", name_of(codes));
  const Tensor* scales = module.constant(node.inputs[1]);
  if (!scales) return "scales that are found at run time";
  const auto any = [](const Tensor& tensor, auto is_refused) {
    return std::ranges::any_of(tensor.to_vector<float>(), is_refused);
  };
  if (any(*scales, [](float scale) { return scale <= 0; })) return "negative scales";
  const Tensor* zero_points = module.constant(node.input(2));
  if (zero_points && any(*zero_points, [](float zero) { return zero != 0; })) return "zero points";
  const int64_t block = node.attributes.integer("block_size", 0);
  return codes == DType::kI4 && block != 64 && block != 128 ? "these blocks of int4" : "";
}

constexpr std::pair<TargetId, Rule> kRules[] = {{TargetId::kOnnxRuntime, bf16_arithmetic},
                                                {TargetId::kTensorRt, in_tensorrt},
                                                {TargetId::kQnn, bf16_arithmetic}};

}  // namespace

std::vector<Refusal> find_refusals(const ir::Module& module) {
  std::vector<Refusal> refusals;
  for (const auto& entry : kRules) {
    std::string cause;
    ir::for_each_node(module.graph, [&](const ir::Node& node) {
      if (cause.empty()) cause = entry.second(module, node);
    });
    if (!cause.empty()) refusals.push_back({entry.first, cause});
  }
  return refusals;
}

}  // namespace narrowcast::targets
