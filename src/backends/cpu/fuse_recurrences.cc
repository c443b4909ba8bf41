#include "backends/cpu/fusions.h"
#include "backends/cpu/product_plan.h"
#include "backends/cpu/recurrence.h"
#include "backends/cpu/weights.h"
#include "ops/recurrence.h"

namespace narrowcast::cpu {
namespace {

using kernels::Cell;
using kernels::Unary;

// The kernel's form of `f` on an argument from -bound to bound, if it has one.
std::optional<kernels::Activation> kernel_form(const ops::Recurrence::Activation& f, float bound) {
  if (f.name == "Sigmoid") return {{Unary::kSigmoid, 1, 0, -bound, bound}};
  if (f.name == "Tanh") return {{Unary::kTanh, 1, 0, -bound, bound}};
  if (f.name == "Relu") return {{Unary::kIdentity, 1, 0, 0, bound}};
  const float reach = std::abs(f.alpha) * bound;
  if (!(reach > 0)) return std::nullopt;
  kernels::Activation line{Unary::kIdentity, f.alpha, f.beta, f.beta - reach, f.beta + reach};
  if (f.name == "Affine") return line;
  if (f.name != "HardSigmoid") return std::nullopt;
  line.low = std::clamp(line.low, 0.0F, 1.0F);
  line.high = std::clamp(line.high, 0.0F, 1.0F);
  return line;
}

std::optional<Cell> cell_of(const ops::Recurrence& layer) {
  constexpr float kUnbounded = std::numeric_limits<float>::infinity();
  Cell cell{.size = layer.size, .gates = layer.gates, .quantizes_state = layer.quantizes_state};
  if (layer.is_lstm()) cell.kind = layer.variant ? Cell::Kind::kCoupledLstm : Cell::Kind::kLstm;
  if (layer.is_gru()) cell.kind = layer.variant ? Cell::Kind::kLinearGru : Cell::Kind::kGru;
  for (size_t i = 0; i < layer.activations.size(); ++i) {
    const auto form =
        kernel_form(layer.activations[i], i < 2 ? layer.clip.value_or(kUnbounded) : kUnbounded);
    if (!form) return std::nullopt;
    cell.activations[i] = *form;
  }
  return cell;
}

bool fuse_recurrence(Rewriter& rw, Node& node) {
  if (node.op != Op::Recurrence || rw.module().dtype(node.inputs[0]) != DType::kF32) return false;
  const std::optional<Cell> cell = cell_of(ops::Recurrence::from(node.attributes));
  if (!cell) return false;
  RecurrencePlan plan{*cell};
  ValueId& operand = node.inputs[ops::Recurrence::kWeights];
  const std::optional<Weights> weights =
      (node.attributes.flag(kMayRound) ? find_int16_weights : find_weights)(rw, operand);
  if (auto scales =
          weights && weights->stored.rank() == 2 ? weights->scales_along(1) : std::nullopt) {
    plan.weights = weights->stored;
    plan.scales = std::move(*scales);
  }
  if (cell->quantizes_state && (!plan.weights || !suits_integer_kernels({.weights = plan.weights})))
    return false;
  if (plan.weights) operand = kAbsent;
  // The cell state of every step is as large as the result, and is seldom read.
  const ValueId cell_rows = node.output(ops::Recurrence::kCellRows);
  if (cell_rows != kAbsent && rw.uses(cell_rows) == 0) node.outputs.pop_back();
  node.op = Op::FusedRecurrence;
  node.plan = std::move(plan);
  return false;
}

}  // namespace

void fuse_recurrences(Module& module) { Rewriter::apply(module, &fuse_recurrence); }

}  // namespace narrowcast::cpu
