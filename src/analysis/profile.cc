#include "analysis/profile.h"

#include <bit>

#include "kernels/limits.h"
#include "ops/registry.h"

namespace narrowcast::analysis {
namespace {

int64_t distinct_bytes(const Tensor& tensor) {
  if (tensor.size() == 0 || is_sequence(tensor.dtype())) return 0;
  int64_t bytes = size_of(tensor.dtype());
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.strides()[axis] != 0) bytes *= tensor.shape()[axis];
  }
  return bytes;
}

int64_t bytes_touched(const runtime::Call& call) {
  int64_t written = 0;
  int64_t read = 0;
  for (const Tensor& result : call.outputs) written += distinct_bytes(result);
  for (const Tensor* operand : call.inputs) {
    if (!operand) continue;
    if (call.work.multiply_adds + call.work.integer_multiply_adds == 0 && !call.outputs.empty() &&
        operand->storage() == call.outputs[0].storage())
      return 0;  // A view.
    read += distinct_bytes(*operand);
  }
  const bool picks =
      call.node.op == ir::Op::Shape || ops::definition(call.node.op).role == ops::Role::kMovement;
  return written + (picks ? std::min(read, written) : read);
}

}  // namespace

void Profiler::on_step(const runtime::Call& call, double seconds) {
  constexpr int64_t kSmallest = 16 << 10;
  Total& total = totals_[call.node.origin];
  total.seconds += seconds;
  total.float_multiply_adds += static_cast<double>(call.work.multiply_adds);
  total.integer_multiply_adds += static_cast<double>(call.work.integer_multiply_adds);
  total.weight_bytes += static_cast<double>(call.work.weight_bytes);
  const int64_t bytes = bytes_touched(call);
  total.on_reference_kernel |= call.on_reference_kernel && bytes > 0;
  const auto size = static_cast<int64_t>(std::bit_floor<uint64_t>(std::max(bytes, kSmallest)));
  total.other_bytes[size] += static_cast<double>(bytes);
}

std::vector<NodeTime> Profiler::against_limits(size_t runs, ThreadPool& pool) const {
  const auto count = static_cast<double>(runs);
  double all_weights = 0;
  std::map<int64_t, double> bandwidths;
  for (const auto& [origin, total] : totals_) {
    all_weights += total.weight_bytes / count;
    for (const auto& [size, bytes] : total.other_bytes) bandwidths[size] = 0;
  }
  for (auto& [size, bandwidth] : bandwidths) bandwidth = kernels::bytes_per_second(size, pool);
  // Before a node's weights are read again, all the others have been.
  const double for_weights = kernels::bytes_per_second(static_cast<int64_t>(all_weights), pool);
  const double floats = kernels::multiply_adds_per_second(DType::kF32, pool);
  const double integers = kernels::multiply_adds_per_second(DType::kU8, pool);
  std::vector<NodeTime> nodes;
  for (const auto& [origin, total] : totals_) {
    const double computing =
        (total.float_multiply_adds / floats) + (total.integer_multiply_adds / integers);
    double moving = total.weight_bytes / for_weights;
    for (const auto& [size, bytes] : total.other_bytes) moving += bytes / bandwidths[size];
    nodes.push_back({origin, total.seconds / count, computing / count, moving / count,
                     total.on_reference_kernel});
  }
  std::ranges::stable_sort(nodes, std::greater{}, &NodeTime::seconds);
  return nodes;
}

}  // namespace narrowcast::analysis
