#include "analysis/product_inputs.h"

#include "ops/product.h"
#include "tensor/views.h"

namespace narrowcast::analysis {
namespace {

using ir::Op;

void add_to_histogram(std::vector<double>& histogram, const Tensor& tensor,
                      const Statistics& range) {
  constexpr size_t kBins = 2048;
  histogram.resize(kBins);
  const double per_unit = kBins / (range.high - range.low);
  const Tensor dense = permuted(tensor, memory_order(tensor)).contiguous(DType::kF64);
  for (const double value : std::span(dense.data<double>(), dense.size())) {
    if (value == 0 || !(value >= range.low && value <= range.high)) continue;
    const auto bin = static_cast<size_t>((value - range.low) * per_unit);
    ++histogram[std::min(bin, kBins - 1)];
  }
}

bool is_studied(const ir::Module& module, const ir::Node& node) {
  return node.op == Op::Conv ? module.constant(node.inputs[1]) != nullptr
                             : multiplies_by_matrix(module, node);
}

}  // namespace

ChannelRanges merged_channels(std::span<const ProductInput* const> inputs) {
  ChannelRanges all = inputs[0]->channels;
  for (const ProductInput* input : inputs.subspan(1)) {
    all.count += input->channels.count;
    for (size_t c = 0; c < all.peaks.size(); ++c) {
      all.peaks[c] = std::max(all.peaks[c], input->channels.peaks[c]);
      all.sums[c] += input->channels.sums[c];
      all.squares[c] += input->channels.squares[c];
    }
  }
  return all;
}

bool multiplies_by_matrix(const ir::Module& module, const ir::Node& node) {
  if (node.op == Op::Conv) {
    const Tensor* filters = module.constant(node.inputs[1]);
    return filters && filters->shape().from(2).elements() == 1 &&
           node.attributes.integer("group", 1) == 1 && !ops::has_padding(node);
  }
  return (node.op == Op::MatMul || (node.op == Op::Gemm && !node.attributes.flag("transA"))) &&
         module.constant(node.inputs[1]) && module.rank(node.inputs[1]) == 2;
}

ProductInputs::ProductInputs(const ir::Module& module, const Calibration& calibration,
                             ThreadPool& pool, bool with_histograms)
    : module_(module),
      calibration_(calibration),
      pool_(pool),
      histograms_(with_histograms ? module.values.size() : 0) {
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    if (is_studied(module, node))
      inputs_[{node.inputs[0], node.op == Op::Conv}].readers.push_back(&node);
  });
}

void ProductInputs::on_value(ir::ValueId id, Tensor& tensor) {
  constexpr int64_t kWidest = 4096;  // Its Gram matrix takes 134 MB.
  if (std::cmp_less(id, histograms_.size()) && is_float(tensor.dtype()) && tensor.rank() > 2 &&
      calibration_[id].high > calibration_[id].low) {
    add_to_histogram(histograms_[id], tensor, calibration_[id]);
  }
  for (const bool is_image : {true, false}) {
    const auto found = inputs_.find({id, is_image});
    if (found == inputs_.end()) continue;
    ProductInput& input = found->second;
    const Tensor rows = is_image ? permuted(tensor, axis_last(tensor.rank(), 1)) : tensor;
    input.channels.add(tensor, is_image ? 1 : -1);
    const auto needs_gram = [&](const ir::Node* node) {
      return multiplies_by_matrix(module_, *node);
    };
    if (rows.shape().back() <= kWidest && std::ranges::any_of(input.readers, needs_gram))
      input.gram.add(rows, pool_);
  }
}

std::span<const double> ProductInputs::histogram(ir::ValueId value) const {
  return histograms_.empty() ? std::span<const double>() : histograms_[value];
}

const ProductInput* ProductInputs::of(const ir::Node& product) const {
  if (!is_studied(module_, product)) return nullptr;
  const auto found = inputs_.find({product.inputs[0], product.op == Op::Conv});
  return found != inputs_.end() && found->second.channels.count > 0 ? &found->second : nullptr;
}

}  // namespace narrowcast::analysis
