#include "backends/cpu/recurrence.h"

#include "base/errors.h"
#include "ops/recurrence.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

using enum ops::Recurrence::Operand;
using enum ops::Recurrence::Result;
using runtime::Call;

Tensor expect_shape(const Tensor& x, std::string_view name, const Shape& shape) {
  if (x.shape() != shape) {
    fail("{} has shape {}; expected {}", name, to_string(x.shape()), to_string(shape));
  }
  return x;
}

class RecurrenceKernel {
 public:
  RecurrenceKernel(const ir::Module& module, const ir::Node& node)
      : layer_(ops::Recurrence::from(node.attributes)) {
    const auto& plan = std::any_cast<const RecurrencePlan&>(node.plan);
    cell_ = plan.cell;
    if (plan.weights) {
      packed_ = pack(plan.weights, plan.scales);
    } else if (const Tensor* weights = module.constant(node.inputs[kWeights])) {
      packed_ = pack(*weights);
    }
  }

  void operator()(const Call& call) const {
    const Tensor projected = call.input(kProjected).contiguous();
    if (projected.rank() != (layer_.packed ? 2 : 3) || projected.shape().back() != columns()) {
      fail("the input times its weights has shape {}; expected {} axes, the last of size {}",
           to_string(projected.shape()), layer_.packed ? 2 : 3, columns());
    }
    const std::vector<kernels::Sequence> sequences = find_sequences(call);
    const Shape states{std::ssize(sequences), layer_.size};
    const Shape rows = projected.shape().slice(0, projected.rank() - 1) + Shape{layer_.size};
    const bool has_padding = !layer_.packed && call.optional(kLengths);
    const auto make_rows = has_padding ? Tensor::zeros : Tensor::empty;
    std::array<Tensor, 4> results{make_rows(DType::kF32, rows), initial(call, kHidden, states)};
    if (layer_.is_lstm()) results[kLastCell] = initial(call, kCell, states);
    if (call.node.output(kCellRows) != ir::kAbsent)
      results[kCellRows] = make_rows(DType::kF32, rows);
    Tensor extra;
    if (const Tensor* given = call.optional(kExtra)) {
      extra = layer_.is_lstm()
                  ? expect_shape(*given, "P", {3 * layer_.size}).contiguous()
                  : expect_shape(*given, "the candidate's bias", {layer_.size}).contiguous();
    }
    const kernels::RecurrenceData data{sequences,
                                       projected.data<float>(),
                                       extra.data<float>(),
                                       results[kLastHidden].mutable_data<float>(),
                                       results[kLastCell].mutable_data<float>(),
                                       results[kHiddenRows].mutable_data<float>(),
                                       results[kCellRows].mutable_data<float>()};
    call.work.multiply_adds = projected.size() * layer_.size;
    const auto schedule =
        layer_.per_sequence ? kernels::Schedule::kPerSequence : kernels::Schedule::kPerStep;
    if (packed_) {
      packed_->run(data, schedule, call.pool);
    } else {
      pack(call.input(kWeights)).run(data, schedule, call.pool);
    }
    std::move(results.begin(), results.begin() + std::ssize(call.outputs), call.outputs.begin());
  }

 private:
  int64_t columns() const { return layer_.gates.size() * layer_.size; }

  kernels::Recurrence pack(const Tensor& weights, std::vector<float> scales = {}) const {
    expect_shape(weights, "the transpose of R", {layer_.size, columns()});
    scales.resize(columns(), 1);
    return {cell_, weights, scales};
  }

  static Tensor initial(const Call& call, size_t operand, const Shape& shape) {
    const Tensor* given = call.optional(operand);
    return given ? expect_shape(*given, "the initial state", shape).clone()
                 : Tensor::zeros(DType::kF32, shape);
  }

  // The layer's expansion has checked the lengths.
  std::vector<kernels::Sequence> find_sequences(const Call& call) const {
    const Shape& shape = call.input(kProjected).shape();
    const Tensor* given = call.optional(kLengths);
    std::vector<kernels::Sequence> sequences;
    int64_t first = 0;
    for (const int64_t length :
         given ? given->to_vector<int64_t>() : ir::Ints(shape[1], shape[0])) {
      const int64_t step = layer_.packed ? 1 : shape[1];
      sequences.push_back(layer_.reverse
                              ? kernels::Sequence{first + ((length - 1) * step), -step, length}
                              : kernels::Sequence{first, step, length});
      first += layer_.packed ? length : 1;
    }
    return sequences;
  }

  ops::Recurrence layer_;
  kernels::Cell cell_;
  std::optional<kernels::Recurrence> packed_;
};

}  // namespace

runtime::Kernel recurrence_kernel(const ir::Module& module, const ir::Node& node) {
  return RecurrenceKernel(module, node);
}

}  // namespace narrowcast::cpu
