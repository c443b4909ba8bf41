#include "analysis/product_inputs.h"

#include "tensor/views.h"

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

bool is_studied(const ir::Module& module, const ir::Node& node) {
  return node.op == Op::Conv ? module.constant(node.inputs[1]) != nullptr
                             : multiplies_by_matrix(module, node);
}

}  // namespace

bool multiplies_by_matrix(const ir::Module& module, const ir::Node& node) {
  return (node.op == Op::MatMul || (node.op == Op::Gemm && !node.attributes.flag("transA"))) &&
         module.constant(node.inputs[1]) && module.rank(node.inputs[1]) == 2;
}

ProductInputs::ProductInputs(const ir::Module& module, const Calibration& calibration,
                             ThreadPool& pool)
    : module_(module), calibration_(calibration), pool_(pool) {
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    if (is_studied(module, node))
      inputs_[{node.inputs[0], node.op == Op::Conv}].readers.push_back(&node);
  });
}

void ProductInputs::on_value(ir::ValueId id, Tensor& tensor) {
  if (const auto found = inputs_.find({id, true}); found != inputs_.end()) {
    found->second.channels.add(tensor, 1);
    add_to_histogram(found->second, tensor, calibration_[id]);
  }
  if (const auto found = inputs_.find({id, false}); found != inputs_.end()) {
    found->second.channels.add(tensor, -1);
    constexpr int64_t kWidest = 4096;  // Its matrix takes 134 MB.
    if (tensor.shape().back() <= kWidest) found->second.gram.add(tensor, pool_);
  }
}

const ProductInput* ProductInputs::of(const ir::Node& product) const {
  if (!is_studied(module_, product)) return nullptr;
  const auto found = inputs_.find({product.inputs[0], product.op == Op::Conv});
  return found != inputs_.end() && found->second.channels.count > 0 ? &found->second : nullptr;
}

}  // namespace narrowcast::analysis
