#include "reference/adjoints.h"

#include <numeric>

#include "narrowcast/interruption.h"
#include "ops/registry.h"
#include "reference/adjoint_rules.h"
#include "reference/families.h"
#include "reference/map.h"
#include "reference/reference.h"
#include "tensor/paging.h"
#include "tensor/views.h"

namespace narrowcast::reference {
namespace {

// Calls `visit(offset, length, stride)` for each row along the last axis, in row-major order.
template <class Visit>
void for_each_row(const Tensor& layout, const Visit& visit) {
  const Shape& shape = layout.shape();
  const Dims& strides = layout.strides();
  if (shape.contains(0)) return;
  const int64_t length = shape.empty() ? 1 : shape.back();
  const int64_t step = shape.empty() ? 0 : strides.back();
  const Shape outer = shape.slice(0, std::max<int64_t>(shape.size() - 1, 0));
  Dims index = Dims::filled(outer.size(), 0);
  do {
    visit(offset_of(index, strides), length, step);
  } while (advance(index, outer));
}

// Numbers the elements of some tracked buffers, one buffer after another. Zero stands for any
// element that is not tracked.
class ElementNumbers {
 public:
  struct Run {
    int64_t first;
    Tape::Index buffer;
  };

  explicit ElementNumbers(const Tape& tape) : tape_(tape) {}

  Tensor of(const Tape::View& view) {
    if (is_sequence(view.tensor.dtype())) {
      std::vector<Tensor> items;
      items.reserve(view.items.size());
      for (const Tape::View& item : view.items) items.push_back(of(item));
      return Tensor::sequence(DType::kI64, std::move(items));
    }
    const Shape& shape = view.tensor.shape();
    if (!tape_.is_tracked(view)) return broadcast_to(Tensor::scalar(int64_t{0}), shape);
    Tensor numbers = Tensor::empty(DType::kI64, shape);
    auto* number = numbers.mutable_data<int64_t>();
    const int64_t first = next_ + view.offset;
    for_each_row(view.tensor, [&](int64_t start, int64_t length, int64_t step) {
      for (int64_t i = 0; i < length; ++i) *number++ = first + start + (i * step);
    });
    runs_.push_back({next_, view.buffer});
    next_ += tape_.buffer(view.buffer).elements;
    return numbers;
  }

  const Run& run_of(int64_t number) const {
    return *std::prev(std::ranges::upper_bound(runs_, number, {}, &Run::first));
  }

 private:
  const Tape& tape_;
  std::vector<Run> runs_;
  int64_t next_ = 1;
};

}  // namespace

Adjoints::Adjoints(Tape& tape, std::span<const Tensor> seeds) : tape_(tape) {
  for (size_t i = 0; i < seeds.size(); ++i) add_to(tape.output_views()[i], seeds[i]);
}

double* Adjoints::writable(Tape::Index buffer) {
  Sum& sum = sums_[buffer];
  if (!sum.is_writable) {
    sum = {sum.elements ? sum.elements.clone()
                        : Tensor::zeros(DType::kF64, {tape_.buffer(buffer).elements}),
           true};
  }
  return sum.elements.mutable_data<double>();
}

void Adjoints::add_to(const Tape::View& view, const Tensor& addend) {
  if (!addend || !tape_.is_tracked(view)) return;
  const Tensor layout = broadcast_to(view.tensor, addend.shape());
  const int64_t elements = tape_.buffer(view.buffer).elements;
  const Dims own_order = memory_order(layout);
  if (layout.size() != elements || !permuted(layout, own_order).is_contiguous()) {
    const Dims order = memory_order(addend);
    const Tensor addends = permuted(addend, order).contiguous();
    const Tensor places = permuted(layout, order);
    const auto* next = addends.data<double>();
    double* base = writable(view.buffer) + view.offset;
    for_each_row(places, [&](int64_t start, int64_t length, int64_t step) {
      if (step == 0) base[start] += std::reduce(next, next + length);
      for (int64_t i = 0; step != 0 && i < length; ++i) base[start + (i * step)] += next[i];
      next += length;
    });
    return;
  }
  // It covers the buffer once, so the first addend needs no copy.
  Sum& sum = sums_[view.buffer];
  const bool is_first = !sum.elements;
  Tensor total = permuted(addend, own_order);
  if (!is_first) {
    const Tensor before = reshaped(sum.elements, total.shape());
    total = map_elements<double, 2>(std::array<const Tensor*, 2>{&before, &total}, DType::kF64,
                                    tape_.pool(), std::plus{});
  }
  sum = {reshaped(total.contiguous(), {elements}), !is_first};
}

// Runs the node on its operands' numbers, which shows where each element of its result came from.
void Adjoints::propagate_movement(const Tape::Entry& entry, const Tensor& adjoint) {
  ElementNumbers numbers(tape_);
  std::vector<Tensor> operands;
  operands.reserve(entry.operands.size());
  for (const Tape::View& view : entry.operands) {
    operands.push_back(is_float(element_of(view.tensor.dtype())) ? numbers.of(view)
                                                                 : tape_.load(view));
  }
  Tensor sources;
  entry_for(entry.node->op)
      .kernel({*entry.node, pointers_to(*entry.node, operands), {&sources, 1}, tape_.pool()});
  sources = sources.contiguous();
  const Tensor addends = adjoint.contiguous();
  double* sums = nullptr;
  int64_t first = 0;
  int64_t end = 0;
  for (int64_t i = 0; i < sources.size(); ++i) {
    const int64_t number = sources.data<int64_t>()[i];
    if (number == 0) continue;
    if (number < first || number >= end) {
      const ElementNumbers::Run& run = numbers.run_of(number);
      sums = writable(run.buffer);
      first = run.first;
      end = first + tape_.buffer(run.buffer).elements;
    }
    sums[number - first] += addends.data<double>()[i];
  }
}

void Adjoints::propagate(const Tape::Entry& entry, const Tensor& adjoint) {
  const std::vector<Tape::View>& views = entry.operands;
  if (std::ranges::none_of(views, [this](const auto& view) { return tape_.is_tracked(view); }))
    return;
  if (!entry.node) {
    for (int64_t i = 0; i < std::ssize(views); ++i) add_to(views[i], selected(adjoint, 0, i));
    return;
  }
  const ops::Role role = ops::definition(entry.node->op).role;
  if (role == ops::Role::kMovement || role == ops::Role::kControl) {
    propagate_movement(entry, adjoint);
    return;
  }
  std::vector<Tensor> operands;
  operands.reserve(views.size());
  for (const Tape::View& view : views) operands.push_back(tape_.load(view));
  Tensor result = tape_.load(entry.result);
  const std::vector<const Tensor*> pointers = pointers_to(*entry.node, operands);
  const runtime::Call call{*entry.node, pointers, {&result, 1}, tape_.pool()};
  for (size_t i = 0; i < views.size(); ++i) {
    if (tape_.is_tracked(views[i])) add_to(views[i], operand_adjoint(call, i, adjoint));
  }
  for (const Tape::View& view : views) {
    if (view.buffer == Tape::kNoBuffer) release_pages(view.tensor);
  }
}

void Adjoints::propagate(size_t segment, Visitor visit) {
  tape_.focus(segment);
  for (auto [first, index] = tape_.entries_in(segment); index-- > first;) {
    const Tape::Entry& entry = tape_.entry(index);
    const auto sum = sums_.extract(entry.first_buffer);
    if (!sum) continue;
    Interruption::check();
    visit(entry.first_buffer, sum.mapped().elements);
    propagate(entry, entry.result.of(sum.mapped().elements));
  }
}

void Adjoints::limit_memory(int64_t bytes) {
  for (auto& [buffer, sum] : sums_) {
    if (sum.is_paged_out || sum.elements.bytes() < kSmallestPagedBytes) continue;
    if (sum.elements.bytes() <= bytes) {
      bytes -= sum.elements.bytes();
    } else {
      sum = {paged_out(sum.elements, kSmallestPagedBytes), false, true};
    }
  }
}

}  // namespace narrowcast::reference
