#include <cmath>

#include "passes/passes.h"
#include "rewrite/rewriter.h"
#include "tensor/views.h"

namespace narrowcast::passes {
namespace {

// y = x * gain + shift, for each channel.
struct Affine {
  std::vector<double> gain;
  std::vector<double> shift;
};

std::optional<Affine> batch_norm_affine(const Module& module, const Node& node, int64_t channels) {
  std::array<std::vector<double>, 4> operands;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Tensor* constant = module.constant(node.inputs[i + 1]);
    if (!constant || constant->size() != channels) return std::nullopt;
    operands[i] = constant->to_vector<double>();
  }
  auto& [gain, shift, mean, variance] = operands;
  for (int64_t c = 0; c < channels; ++c) {
    gain[c] /= std::sqrt(variance[c] + node.attributes.real("epsilon", 1e-5F));
    shift[c] -= mean[c] * gain[c];
  }
  return Affine{gain, shift};
}

// For `node`, whose operand `side` is the result of a Conv with weights of `filters`' shape.
std::optional<Affine> affine_of(const Module& module, const Node& node, size_t side,
                                const Shape& filters) {
  const int64_t channels = filters[0];
  if (node.attributes.flag("training_mode")) return std::nullopt;
  if (node.op == Op::BatchNormalization) return batch_norm_affine(module, node, channels);
  const Tensor* constant = module.constant(node.inputs[1 - side]);
  const Shape per_channel = Shape{1, channels} + Shape::filled(filters.size() - 2, 1);
  if (!constant || constant->rank() > filters.size() ||
      (constant->size() != 1 &&
       constant->shape() != per_channel.from(filters.size() - constant->rank()))) {
    return std::nullopt;
  }
  Affine affine{std::vector<double>(channels, 1), std::vector<double>(channels, 0)};
  (node.op == Op::Mul ? affine.gain : affine.shift) =
      broadcast_to(*constant, per_channel).to_vector<double>();
  return affine;
}

bool has_gain(const Affine& affine) {
  return std::ranges::any_of(affine.gain, [](double gain) { return gain != 1; });
}

// fp16 has little range to spare, so a large or small gain may not go into its weights.
bool fits_when_folded(const Tensor& filters, const Affine& affine) {
  if (filters.dtype() != DType::kF16 || !has_gain(affine)) return true;
  const std::vector<double> weights = filters.to_vector<double>();
  const size_t length = filters.shape().from(1).elements();
  for (size_t filter = 0; filter < affine.gain.size(); ++filter) {
    double peak = 0;
    for (const double weight : std::span(weights).subspan(filter * length, length))
      peak = std::max(peak, std::abs(weight));
    const double folded = peak * std::abs(affine.gain[filter]);
    if (folded > 0x1p15 || (folded > 0 && folded < std::min(peak, 0x1p-12))) return false;
  }
  return true;
}

void emit_folded(Rewriter& rw, Node conv, const Affine& affine) {
  const Module& module = rw.module();
  const ir::Value& filters = module.values[conv.inputs[1]];
  const DType dtype = filters.constant.dtype();
  const int64_t channels = filters.constant.shape()[0];
  if (has_gain(affine)) {
    std::vector<double> weights = filters.constant.to_vector<double>();
    const size_t length = filters.constant.shape().from(1).elements();
    for (size_t i = 0; i < weights.size(); ++i) weights[i] *= affine.gain[i / length];
    conv.inputs[1] =
        rw.constant(Tensor::of(filters.constant.shape(), weights).contiguous(dtype), filters.name);
  }
  std::vector<double> bias(channels);
  if (const Tensor* given = module.constant(conv.input(2))) bias = given->to_vector<double>();
  for (int64_t c = 0; c < channels; ++c) bias[c] = (bias[c] * affine.gain[c]) + affine.shift[c];
  conv.inputs.resize(3);
  conv.inputs[2] =
      rw.constant(Tensor::of({channels}, bias).contiguous(dtype), filters.name + "_bias");
  rw.emit(std::move(conv));
}

bool fold_into_conv(Rewriter& rw, Node& node, FunctionRef<bool(const Node&)> pinned) {
  if (node.op != Op::BatchNormalization && node.op != Op::Add && node.op != Op::Mul) return false;
  const Module& module = rw.module();
  for (size_t side = 0; side < 2; ++side) {
    const Node* conv = rw.sole_producer(node.inputs[side], Op::Conv);
    const Tensor* weights = conv ? module.constant(conv->inputs[1]) : nullptr;
    if (!weights || pinned(node) || pinned(*conv) ||
        (conv->input(2) != kAbsent && !module.constant(conv->inputs[2]))) {
      continue;
    }
    const std::optional<Affine> affine = affine_of(module, node, side, weights->shape());
    // Weights that other nodes read too would have to be copied.
    if (affine && (!has_gain(*affine) || rw.uses(conv->inputs[1]) <= 1) &&
        fits_when_folded(*weights, *affine)) {
      Node folded = *conv;
      folded.outputs = node.outputs;
      emit_folded(rw, std::move(folded), *affine);
      return true;
    }
  }
  return false;
}

}  // namespace

void fold_into_convs(Module& module, FunctionRef<bool(const Node&)> pinned) {
  Rewriter::apply(module,
                  [&](Rewriter& rw, Node& node) { return fold_into_conv(rw, node, pinned); });
}

}  // namespace narrowcast::passes
