#include "language/row_steps.h"

#include "base/errors.h"
#include "kernels/chain.h"
#include "kernels/rows.h"
#include "language/token_graph.h"
#include "ops/registry.h"
#include "ops/rotation.h"
#include "reference/reference.h"
#include "tensor/copy.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::language {
namespace {

int64_t row_size(const Tensor& rows) { return rows.size() / kMostRows; }

// Runs a node on one row of its operands.
std::vector<Tensor> run_on_row(const Node& node, const runtime::Kernel& kernel,
                               std::span<const Tensor> operands, int64_t row) {
  static ThreadPool alone(1);
  std::vector<Tensor> rows;
  for (const Tensor& operand : operands)
    rows.push_back(operand ? selected(operand, 0, row) : operand);
  std::vector<Tensor> results(node.outputs.size());
  with_context(node.origin,
               [&] { kernel({node, reference::pointers_to(node, rows), results, alone}); });
  return results;
}

std::vector<Tensor> operands_of(const Node& node, const RowBuffers& buffers) {
  std::vector<Tensor> operands;
  operands.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) operands.push_back(buffers[input]);
  return operands;
}

// A chain with what it refers to.
struct OwnedChain {
  kernels::Chain chain;
  std::vector<Tensor> operands;
  std::optional<kernels::BoundChain> bound;
};

}  // namespace

template <class Step>
void RowStepBinder::add(Step step) {
  // So large a closure is on the heap, where it stays.
  static_assert(sizeof(Step) > sizeof(RowStep));
  bound_.footprint.add(bound_.steps.emplace_back(std::move(step)).template target<Step>(),
                       sizeof(Step));
}

// The runs of a row are listed here, so that a step only moves bytes.
void RowStepBinder::add_copy(const Tensor& from, const Tensor& to) {
  Shape outer = from.shape().from(1);
  int64_t run = 1;
  for (; !outer.empty(); outer = outer.without(outer.size() - 1)) {
    const int64_t axis = outer.size();
    if (outer.back() != 1 && (from.strides()[axis] != run || to.strides()[axis] != run)) break;
    run *= outer.back();
  }
  const int64_t element = size_of(from.dtype());
  std::vector<std::pair<int64_t, int64_t>> offsets;
  offsets.reserve(outer.elements());
  for (int64_t i = 0; i < outer.elements(); ++i) {
    offsets.emplace_back(element * offset_at(i, outer, from.strides().from(1)),
                         element * offset_at(i, outer, to.strides().from(1)));
  }
  bound_.footprint.add(offsets);
  add([=, offsets = std::move(offsets), bytes = run * element](int64_t first, int64_t end) {
    for (int64_t row = first; row < end; ++row) {
      const std::byte* source = from.data() + (row * from.strides()[0] * element);
      std::byte* target = to.mutable_data() + (row * to.strides()[0] * element);
      for (const auto& [read, write] : offsets) std::memcpy(target + write, source + read, bytes);
    }
  });
}

Tensor RowStepBinder::flat(ValueId value) {
  Tensor rows = buffers_[value];
  if (!selected(rows, 0, 0).is_contiguous()) {
    const Tensor dense = buffers_.borrow(rows.dtype(), rows.shape().from(1));
    add_copy(rows, dense);
    rows = dense;
  }
  return rows.view({kMostRows, row_size(rows)}, {rows.strides()[0], 1});
}

// The reference's kernels return views where they can, which shows which nodes need no step.
bool RowStepBinder::bind_view(const Node& node) {
  if (ops::definition(node.op).role != ops::Role::kMovement || module_.constant(node.inputs[0]) ||
      !std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                   [&](ValueId id) { return id == kAbsent || module_.constant(id); })) {
    return false;
  }
  const std::vector<Tensor> operands = operands_of(node, buffers_);
  const std::vector<Tensor> views = run_on_row(node, reference::kernel_for(node.op), operands, 0);
  const auto is_view = [&](const Tensor& x) { return x.storage() == operands[0].storage(); };
  if (std::ranges::all_of(views, is_view)) {
    for (size_t i = 0; i < views.size(); ++i) {
      if (node.outputs[i] != kAbsent) buffers_.alias(node.outputs[i], node.inputs[0], views[i]);
    }
  } else if (node.op == Op::Reshape) {
    add_copy(operands[0], reshaped(buffers_.allocate(node.output()), operands[0].shape()));
  } else {
    return false;
  }
  return true;
}

void RowStepBinder::bind_chain(const Node& node) {
  const Tensor result = buffers_.allocate(node.output());
  const auto owned = std::make_shared<OwnedChain>();
  owned->chain = std::any_cast<const kernels::Chain&>(node.plan);
  owned->operands = operands_of(node, buffers_);
  for (Tensor& operand : owned->operands) {
    const int64_t missing = result.rank() - operand.rank();
    operand = operand.view(
        Shape{kMostRows} + Shape::filled(missing, 1) + operand.shape().from(1),
        Dims{operand.strides()[0]} + Dims::filled(missing, 0) + operand.strides().from(1));
  }
  owned->bound.emplace(owned->chain, reference::pointers_to(node, owned->operands), result.shape(),
                       Dims::range(0, result.rank()));
  bound_.footprint.add(owned.get(),
                       sizeof(OwnedChain) - ((kernels::Chain::kMostSlots - node.inputs.size()) *
                                             sizeof(kernels::BoundChain::Operand)));
  bound_.footprint.add(owned->chain.instructions);
  for (const ValueId input : node.inputs) bound_.footprint.add(module_.values[input].constant);
  add([owned, &bound = *owned->bound, result](int64_t first, int64_t end) {
    bound.run(result.mutable_data(), first * row_size(result), end * row_size(result));
  });
}

void RowStepBinder::bind_concat(const Node& node) {
  const Tensor result = buffers_.allocate(node.output());
  const int64_t axis = 1 + resolve_axis(node.attributes.integer("axis", 0), result.rank() - 1);
  int64_t start = 0;
  for (const Tensor& part : operands_of(node, buffers_)) {
    add_copy(part, sliced(result, axis, start, part.shape()[axis]));
    start += part.shape()[axis];
  }
}

void RowStepBinder::bind_lookup(const Node& node) {
  const passes::QuantizedWeights& table = std::any_cast<const LookupPlan&>(node.plan).table;
  add([indices = flat(node.inputs[0]), result = buffers_.allocate(node.output()),
       codes = table.codes, scales = table.scales.contiguous(DType::kF32),
       block = table.encoding.block](int64_t first, int64_t end) {
    const int64_t length = codes.shape()[1];
    for (int64_t row = first; row < end; ++row) {
      const int64_t index = indices.data<int64_t>()[row * indices.strides()[0]];
      if (index < 0 || index >= codes.shape()[0])
        fail("there is no row {} in a table of {}", index, codes.shape()[0]);
      float* to = result.mutable_data<float>() + (row * length);
      Reader(codes).read_into(index * length, length, DType::kF32, to);
      const float* scale = scales.data<float>() + (index * scales.shape()[1]);
      for (int64_t start = 0; start < length; start += block, ++scale) {
        for (int64_t i = start; i < std::min(start + block, length); ++i) to[i] *= *scale;
      }
    }
  });
}

// What has no kernel here, such as the sines of a position, is rare or small.
void RowStepBinder::bind_reference(const Node& node) {
  std::vector<Tensor> results;
  for (const ValueId output : node.outputs)
    results.push_back(output == kAbsent ? Tensor{} : buffers_.allocate(output));
  add([node, results, kernel = reference::kernel_for(node.op),
       operands = operands_of(node, buffers_)](int64_t first, int64_t end) {
    for (int64_t row = first; row < end; ++row) {
      const std::vector<Tensor> made = run_on_row(node, kernel, operands, row);
      for (size_t i = 0; i < made.size(); ++i) {
        if (results[i]) copy(made[i], selected(results[i], 0, row));
      }
    }
  });
}

// `function(from, length, to)` maps one run along the last axis.
template <class Function>
void RowStepBinder::bind_row_function(const Node& node, const Function& function) {
  const Tensor rows = flat(node.inputs[0]);
  const Tensor result = buffers_.allocate(node.output());
  if (result.size() != rows.size()) fail("{} broadcasts its rows", node.origin);
  add([=, length = result.shape().back()](int64_t first, int64_t end) {
    const int64_t size = rows.shape()[1];
    for (int64_t row = first; row < end; ++row) {
      for (int64_t start = 0; start < size; start += length) {
        function(rows.data<float>() + (row * rows.strides()[0]) + start, length,
                 result.mutable_data<float>() + (row * size) + start);
      }
    }
  });
}

void RowStepBinder::bind(const Node& node) {
  if (node.op == Op::FusedChain) {
    bind_chain(node);
  } else if (node.op == Op::FusedProduct) {
    bind_lookup(node);
  } else if (node.op == Op::Concat) {
    bind_concat(node);
  } else if (node.op == Op::FusedNorm) {
    const auto& plan = std::any_cast<const kernels::Normalization&>(node.plan);
    bound_.footprint.add(plan.gain);
    bound_.footprint.add(plan.shift);
    bind_row_function(node, [plan](const float* from, int64_t length, float* to) {
      kernels::normalize_row(from, length, plan, to);
    });
  } else if (node.op == Op::Rotate) {
    const Tensor factors = node.attributes.find<Tensor>(kRotationFactors)->contiguous();
    bound_.footprint.add(factors);
    bind_row_function(node, [factors, block = ops::rotation_block(node)](
                                const float* from, int64_t length, float* to) {
      kernels::RowTransform{nullptr, factors.data<float>(), block}.apply(from, length, to);
    });
  } else if (!bind_view(node)) {
    bind_reference(node);
  }
}

}  // namespace narrowcast::language
