#include "analysis/product_inputs.h"

#include "kernels/gemm_f64.h"

namespace narrowcast::analysis {
namespace {

using ir::Op;

void add_to_histogram(ProductInput& input, const Tensor& tensor, const Statistics& range) {
  input.histogram.resize(ProductInput::kBins);
  const double per_unit = ProductInput::kBins / (range.high - range.low);
  const Tensor dense = permuted(tensor, memory_order(tensor)).contiguous(DType::kF64);
  for (const double value : std::span(dense.data<double>(), dense.size())) {
    if (value == 0 || !(value >= range.low && value <= range.high)) continue;
    const auto bin = static_cast<size_t>((value - range.low) * per_unit);
    ++input.histogram[std::min(bin, ProductInput::kBins - 1)];
  }
}

}  // namespace

ProductInputs::ProductInputs(const ir::Module& module, const Calibration& calibration,
                             ThreadPool& pool)
    : calibration_(calibration), pool_(pool) {
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    const bool is_matrix_product =
        node.op == Op::MatMul || (node.op == Op::Gemm && !node.attributes.flag("transA"));
    if ((node.op == Op::Conv || is_matrix_product) && module.constant(node.inputs[1])) {
      inputs_.try_emplace({node.inputs[0], node.op == Op::Conv});
    }
  });
}

void ProductInputs::on_value(ir::ValueId id, Tensor& tensor) {
  if (const auto found = inputs_.find({id, true}); found != inputs_.end()) {
    found->second.channels.add(tensor, 1);
    add_to_histogram(found->second, tensor, calibration_[id]);
  }
  if (const auto found = inputs_.find({id, false}); found != inputs_.end()) {
    found->second.channels.add(tensor, -1);
    add_to_gram(found->second, tensor);
  }
}

void ProductInputs::add_to_gram(ProductInput& input, const Tensor& tensor) const {
  constexpr int64_t kWidest = 4096;  // Its matrix takes 134 MB.
  const int64_t width = tensor.shape().back();
  if (width > kWidest || tensor.size() == 0) return;
  if (!input.gram) input.gram = Tensor::zeros(DType::kF64, {width, width});
  const Tensor rows = reshaped(tensor, {tensor.size() / width, width}).contiguous(DType::kF64);
  const Tensor columns = permuted(rows, {1, 0}).contiguous();
  kernels::gemm_f64(columns.data<double>(), rows.data<double>(), input.gram.mutable_data<double>(),
                    {width, width, rows.shape()[0]}, pool_, kernels::Into::kAdd);
}

const ProductInput* ProductInputs::of(const ir::Node& product) const {
  const auto found = inputs_.find({product.inputs[0], product.op == Op::Conv});
  return found != inputs_.end() && found->second.channels.count > 0 ? &found->second : nullptr;
}

}  // namespace narrowcast::analysis
