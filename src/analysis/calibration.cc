#include "analysis/calibration.h"

#include <cmath>

#include "base/arithmetic.h"
#include "ops/einsum.h"
#include "ops/registry.h"
#include "tensor/paging.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::analysis {
namespace {

using ir::Op;

// Only the range, of the elements from `begin` to `end`.
Statistics range_of(const Reader& reader, int64_t begin, int64_t end) {
  constexpr int64_t kBlock = 1024;
  double scratch[kBlock];
  double low = 0;
  double high = 0;
  double smallest = INFINITY;
  bool all_finite = true;
  for (int64_t first = begin; first < end; first += kBlock) {
    const int64_t count = std::min(kBlock, end - first);
    for (const double value : std::span(reader.read(first, count, scratch), count)) {
      smallest = std::min(smallest, value == 0 ? smallest : std::abs(value));
      if (value >= low && value <= high) continue;
      if (std::isfinite(value)) {
        (value < low ? low : high) = value;
      } else {
        all_finite = false;
      }
    }
  }
  return {.low = low,
          .high = high,
          .smallest = std::isfinite(smallest) ? smallest : 0,
          .all_finite = all_finite};
}

void include(Statistics& statistics, const Tensor& tensor, ThreadPool* pool) {
  constexpr int64_t kPart = 16384;
  statistics.reached = true;
  statistics.elements += static_cast<double>(tensor.size());
  statistics.last_shape = tensor.shape();
  if (!is_float(tensor.dtype())) return;
  const Reader reader(permuted(tensor, memory_order(tensor)));
  Statistics seen;
  if (pool && tensor.size() > kPart) {
    std::vector<Statistics> parts(divide_up(tensor.size(), kPart));
    pool->run(std::ssize(parts), kPart, [&](int64_t part, int) {
      parts[part] = range_of(reader, part * kPart, std::min((part + 1) * kPart, tensor.size()));
    });
    for (const Statistics& part : parts) seen.merge(part);
  } else {
    seen = range_of(reader, 0, tensor.size());
  }
  seen.occurrences = 1;
  seen.sum_of_peaks = seen.peak();
  statistics.merge(seen);
}

void note_depths(const ir::Graph& graph, int depth, std::vector<int>& depths) {
  for (const ir::ValueId input : graph.inputs) depths[input] = depth;
  for (const ir::Node& node : graph.nodes) {
    for (const ir::ValueId output : node.outputs) {
      if (output != ir::kAbsent) depths[output] = depth;
    }
    for (const ir::Graph& body : node.bodies) note_depths(body, depth + 1, depths);
  }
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
  include(statistics, tensor, nullptr);
  release_pages(tensor);
  return statistics;
}

ir::ValueId key_of(const ir::Node& node) {
  const auto found = std::ranges::find_if(node.outputs, [](auto id) { return id != ir::kAbsent; });
  return found == node.outputs.end() ? ir::kAbsent : *found;
}

Calibration::Calibration(const ir::Module& module, ThreadPool* pool)
    : statistics_(module.values.size()),
      products_(module.values.size()),
      depths_(module.values.size()),
      pool_(pool) {
  note_depths(module.graph, 1, depths_);
  for (size_t id = 0; id < statistics_.size(); ++id) {
    const Tensor& constant = module.values[id].constant;
    if (!constant) continue;
    include(statistics_[id], constant, pool);
    release_pages(constant);
  }
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    if (ops::definition(node.op).role == ops::Role::kProduct && key_of(node) != ir::kAbsent)
      products_[key_of(node)] = &node;
  });
}

std::optional<Calibration> Calibration::carried_over(const ir::Module& rewritten) const {
  Calibration carried(rewritten, pool_);
  for (size_t id = 0; id < rewritten.values.size(); ++id) {
    const bool is_old = id < statistics_.size();
    if (carried.depths_[id] == 0) {
      // A constant that was folded in its own type may have overflowed.
      if (is_old && statistics_[id].all_finite && !carried.statistics_[id].all_finite)
        return std::nullopt;
      continue;
    }
    // A value that has left a Loop is computed less often.
    if (!is_old || depths_[id] != carried.depths_[id]) return std::nullopt;
    Statistics& statistics = carried.statistics_[id] = statistics_[id];
    const ir::Node* product = carried.products_[id];
    if (!product == !products_[id]) continue;
    // A convolution that has taken in the nodes after it.
    const Tensor* filters =
        product && product->op == Op::Conv ? rewritten.constant(product->inputs[1]) : nullptr;
    if (!filters) return std::nullopt;
    statistics.multiply_adds =
        statistics.elements * static_cast<double>(filters->shape().from(1).elements());
  }
  return carried;
}

double Calibration::total_multiply_adds() const {
  double total = 0;
  for (const Statistics& statistics : statistics_) total += statistics.multiply_adds;
  return total;
}

void Calibration::on_value(ir::ValueId id, Tensor& tensor) {
  if (std::cmp_greater_equal(id, statistics_.size())) return;  // It is inside an expansion.
  include(statistics_[id], tensor, pool_);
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
