#include "reference/tape.h"

#include "ops/registry.h"
#include "reference/adjoint_rules.h"
#include "reference/reference.h"
#include "tensor/paging.h"
#include "tensor/views.h"

namespace narrowcast::reference {
namespace {

// Calls `visit(offset)` for each element of a layout, in row-major order.
template <class Visit>
void for_each_offset(const Shape& shape, const Dims& strides, const Visit& visit) {
  if (shape.contains(0)) return;
  const int64_t length = shape.empty() ? 1 : shape.back();
  const int64_t step = shape.empty() ? 0 : strides.back();
  const Shape outer = shape.slice(0, std::max<int64_t>(shape.size() - 1, 0));
  Dims index = Dims::filled(outer.size(), 0);
  do {
    const int64_t start = offset_of(index, strides);
    for (int64_t i = 0; i < length; ++i) visit(start + (i * step));
  } while (advance(index, outer));
}

// The tensors that an operand holds: itself, or a sequence's items.
std::span<const Tensor> tensors_in(const Tensor& operand) {
  return is_sequence(operand.dtype()) ? operand.items() : std::span(&operand, 1);
}

}  // namespace

bool Tape::tracks(const Tensor& operand) const {
  return std::ranges::any_of(tensors_in(operand),
                             [this](const Tensor& x) { return places_.contains(x.storage()); });
}

void Tape::track(const Tensor& tensor) {
  places_[tensor.storage()] = {tensor.data(), numbered_};
  numbered_ += tensor.size();
}

void Tape::on_step(const runtime::Call& call, double) {
  const Tensor& result = call.outputs[0];
  if (!is_float(result.dtype()) || result.size() == 0 ||
      !permuted(result, memory_order(result)).is_contiguous()) {
    return;
  }
  bool wanted = std::cmp_less(call.node.output(), user_values_);
  for (const Tensor* operand : call.inputs) {
    if (!operand) continue;
    for (const Tensor& tensor : tensors_in(*operand)) {
      if (tensor.storage() == result.storage()) return;  // It is a view.
    }
    wanted |= tracks(*operand);
  }
  // A user's node may end in a view of what its expansion computed.
  wanted |= ops::definition(call.node.op).role == ops::Role::kProduct;
  if (!wanted) return;
  Entry& entry = entries_.emplace_back(&call.node, std::vector<Tensor>(), result);
  for (const Tensor* operand : call.inputs) entry.operands.push_back(operand ? *operand : Tensor{});
  track(result);
}

void Tape::on_stack(std::span<const Tensor> slices, const Tensor& stacked) {
  if (!is_float(stacked.dtype()) || stacked.size() == 0) return;
  track(stacked);
  int64_t index = 0;
  for (const Tensor& slice : slices) {
    entries_.push_back({nullptr, {slice}, selected(stacked, 0, index++)});
  }
}

void Tape::on_results(std::span<const Tensor> results) {
  results_.assign(results.begin(), results.end());
}

int64_t Tape::number_of(const Tensor& tensor) const {
  const Place& place = places_.at(tensor.storage());
  return place.number + ((tensor.data() - place.start) / size_of(tensor.dtype()));
}

Tensor Tape::adjoint_of(const Tensor& tensor) const {
  if (!places_.contains(tensor.storage())) return {};
  return adjoints_.view(tensor.shape(), tensor.strides(), number_of(tensor));
}

void Tape::add_to(const Tensor& tensor, const Tensor& adjoint) const {
  if (!adjoint || !tracks(tensor)) return;
  const Dims order = memory_order(adjoint);
  const Tensor addends = permuted(adjoint, order).contiguous();
  const Tensor sums = permuted(broadcast_to(adjoint_of(tensor), adjoint.shape()), order);
  const auto* addend = addends.data<double>();
  auto* base = sums.mutable_data<double>();
  for_each_offset(sums.shape(), sums.strides(), [&](int64_t offset) { base[offset] += *addend++; });
}

Tensor Tape::numbers_of(const Tensor& operand) const {
  if (is_sequence(operand.dtype())) {
    std::vector<Tensor> items;
    for (const Tensor& item : operand.items()) items.push_back(numbers_of(item));
    return Tensor::sequence(DType::kI64, std::move(items));
  }
  if (!tracks(operand)) return broadcast_to(Tensor::scalar(int64_t{0}), operand.shape());
  const Tensor numbers = Tensor::empty(DType::kI64, operand.shape());
  auto* number = numbers.mutable_data<int64_t>();
  const int64_t first = number_of(operand);
  for_each_offset(operand.shape(), operand.strides(),
                  [&](int64_t offset) { *number++ = first + offset; });
  return numbers;
}

// Runs the node on its operands' numbers, which shows where each element of its result came from.
void Tape::propagate_movement(const Entry& entry, const Tensor& adjoint, ThreadPool& pool) const {
  std::vector<Tensor> numbers = entry.operands;
  std::vector<const Tensor*> operands;
  for (Tensor& operand : numbers) {
    operands.push_back(operand ? &operand : nullptr);
    if (is_float(element_of(operand.dtype()))) operand = numbers_of(operand);
  }
  Tensor sources;
  kernel_for(entry.node->op)({*entry.node, operands, {&sources, 1}, pool});
  sources = sources.contiguous();
  const Tensor addends = adjoint.contiguous();
  for (int64_t i = 0; i < sources.size(); ++i) {
    adjoints_.mutable_data<double>()[sources.data<int64_t>()[i]] += addends.data<double>()[i];
  }
}

void Tape::propagate(Entry& entry, ThreadPool& pool) const {
  if (std::ranges::none_of(entry.operands, [this](const Tensor& x) { return tracks(x); })) return;
  const Tensor adjoint = adjoint_of(entry.result);
  if (!entry.node) {
    add_to(entry.operands[0], adjoint);
    return;
  }
  const ops::Role role = ops::definition(entry.node->op).role;
  if (role == ops::Role::kMovement || role == ops::Role::kControl) {
    propagate_movement(entry, adjoint, pool);
    return;
  }
  std::vector<const Tensor*> operands;
  operands.reserve(entry.operands.size());
  for (const Tensor& operand : entry.operands) operands.push_back(operand ? &operand : nullptr);
  const runtime::Call call{*entry.node, operands, {&entry.result, 1}, pool};
  for (size_t i = 0; i < operands.size(); ++i) {
    if (tracks(entry.operands[i])) add_to(entry.operands[i], operand_adjoint(call, i, adjoint));
  }
  std::ranges::for_each(entry.operands, release_pages);
}

void Tape::propagate(std::span<const Tensor> seeds, ThreadPool& pool) {
  if (!adjoints_) adjoints_ = Tensor::empty(DType::kF64, {numbered_});
  std::fill_n(adjoints_.mutable_data<double>(), numbered_, 0);
  for (size_t i = 0; i < seeds.size(); ++i) add_to(results_[i], seeds[i]);
  for (size_t index = entries_.size(); index-- > 0;) propagate(entries_[index], pool);
}

}  // namespace narrowcast::reference
