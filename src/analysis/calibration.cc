#include "analysis/calibration.h"

#include <cmath>

#include "ops/einsum.h"
#include "ops/registry.h"
#include "tensor/paging.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::analysis {
namespace {

using ir::Op;

void include(Statistics& statistics, const Tensor& tensor) {
  statistics.reached = true;
  statistics.elements += static_cast<double>(tensor.size());
  statistics.last_shape = tensor.shape();
  if (!is_float(tensor.dtype())) return;
  constexpr int64_t kBlock = 1024;
  double scratch[kBlock];
  const Reader reader(permuted(tensor, memory_order(tensor)));
  double low = 0;
  double high = 0;
  double smallest = statistics.smallest > 0 ? statistics.smallest : INFINITY;
  for (int64_t first = 0; first < tensor.size(); first += kBlock) {
    const int64_t count = std::min(kBlock, tensor.size() - first);
    for (const double value : std::span(reader.read(first, count, scratch), count)) {
      smallest = std::min(smallest, value == 0 ? smallest : std::abs(value));
      if (value >= low && value <= high) continue;
      if (std::isfinite(value)) {
        (value < low ? low : high) = value;
      } else {
        statistics.all_finite = false;
      }
    }
  }
  statistics.low = std::min(statistics.low, low);
  statistics.high = std::max(statistics.high, high);
  statistics.occurrences += 1;
  statistics.sum_of_peaks += std::max(-low, high);
  statistics.smallest = std::isfinite(smallest) ? smallest : 0;
}

}  // namespace

void Statistics::merge(const Statistics& other) {
  reached |= other.reached;
  low = std::min(low, other.low);
  high = std::max(high, other.high);
  if (smallest == 0 || (other.smallest > 0 && other.smallest < smallest)) smallest = other.smallest;
  all_finite &= other.all_finite;
  occurrences += other.occurrences;
  sum_of_peaks += other.sum_of_peaks;
}

Statistics statistics_of(const Tensor& tensor) {
  Statistics statistics;
  include(statistics, tensor);
  release_pages(tensor);
  return statistics;
}

ir::ValueId key_of(const ir::Node& node) {
  const auto found = std::ranges::find_if(node.outputs, [](auto id) { return id != ir::kAbsent; });
  return found == node.outputs.end() ? ir::kAbsent : *found;
}

Calibration::Calibration(const ir::Module& module)
    : statistics_(module.values.size()), products_(module.values.size()) {
  for (size_t id = 0; id < statistics_.size(); ++id) {
    if (const Tensor& constant = module.values[id].constant)
      statistics_[id] = statistics_of(constant);
  }
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    if (ops::definition(node.op).role == ops::Role::kProduct && key_of(node) != ir::kAbsent)
      products_[key_of(node)] = &node;
  });
}

void Calibration::on_value(ir::ValueId id, Tensor& tensor) {
  if (std::cmp_greater_equal(id, statistics_.size())) return;  // It is inside an expansion.
  include(statistics_[id], tensor);
  if (!products_[id]) return;
  statistics_[id].multiply_adds += multiply_adds(
      *products_[id], [this](ir::ValueId value) { return statistics_[value].last_shape; });
}

void Calibration::merge(std::span<const Statistics> others) {
  for (size_t id = 0; id < others.size(); ++id) {
    if (statistics_[id].reached) statistics_[id].merge(others[id]);
  }
}

ir::ValueId second_operand(const ir::Node& product) {
  if (product.op == Op::Einsum) return product.inputs.back();
  return product.inputs[product.op == Op::QLinearConv || product.op == Op::QLinearMatMul ? 3 : 1];
}

double multiply_adds(const ir::Node& product, FunctionRef<Shape(ir::ValueId)> shape_of) {
  const auto count = [](const Shape& sizes) { return static_cast<double>(sizes.elements()); };
  const Shape a = shape_of(product.inputs[0]);
  const Shape b = shape_of(second_operand(product));
  const Shape result = shape_of(key_of(product));
  if (const auto rule = ops::definition(product.op).multiply_adds) return rule(a, b, result);
  switch (product.op) {
    case Op::GRU:
    case Op::LSTM:
    case Op::RNN:
      return count(a.slice(0, 2)) * (count(b) + count(shape_of(product.inputs[2])));
    case Op::Attention: {
      const Shape past =
          product.input(4) == ir::kAbsent ? Shape{0, 0} : shape_of(product.inputs[4]);
      return (count(a) + count(result)) * count({b[b.size() - 2] + past[past.size() - 2]});
    }
    case Op::PackedLSTM:
      return count({a[0]}) *
             (count(shape_of(product.inputs[2])) + count(shape_of(product.inputs[3])));
    case Op::Gemm:
      return count(a) * count({result.back()});
    case Op::ConvTranspose:
      return count(a) * count(b.from(1));
    case Op::Einsum: {
      std::vector<Shape> shapes(product.inputs.size());
      std::ranges::transform(product.inputs, shapes.begin(), shape_of);
      return ops::einsum_multiply_adds(product.attributes, shapes);
    }
    case Op::Conv:
    case Op::DeformConv:
    case Op::ConvInteger:
    case Op::QLinearConv:
      return count(result) * count(b.from(1));
    default:
      return count(result) * count({a.back()});
  }
}

}  // namespace narrowcast::analysis
