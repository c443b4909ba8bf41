#include "ops/containers.h"

#include "base/arithmetic.h"
#include "base/errors.h"
#include "reference/families.h"
#include "reference/reference.h"
#include "tensor/reader.h"
#include "tensor/sequences.h"
#include "tensor/views.h"

// A sequence shares its tensors with its operands, and an optional is its element or no tensor.
namespace narrowcast::reference {
namespace {

using Items = std::vector<Tensor>;

void return_sequence(const Call& call, Items items) {
  call.outputs[0] = Tensor::sequence(element_of(call.input(0).dtype()), std::move(items));
}

// Operand `index`, or else `last`, counted from the front. It can be at most `last`.
int64_t position(const Call& call, size_t index, int64_t last) {
  const int64_t count = call.input(0).size();
  const int64_t given = call.optional(index) ? scalar_of<int64_t>(call.input(index)) : last;
  if (given < -count || given > last) {
    fail("position {} is out of range for a sequence of {}", given, count);
  }
  return given < 0 ? given + count : given;
}

void empty(const Call& call) {
  call.outputs[0] = Tensor::sequence(call.attributes().dtype("dtype", DType::kF32), {});
}

void construct(const Call& call) {
  Items items;
  for (const Tensor* input : call.inputs) items.push_back(*input);
  return_sequence(call, std::move(items));
}

void insert(const Call& call) {
  const Tensor& list = call.input(0);
  call.outputs[0] = with_item(list, position(call, 2, list.size()), call.input(1));
}

void erase(const Call& call) {
  const Tensor& list = call.input(0);
  call.outputs[0] = without_item(list, position(call, 1, list.size() - 1));
}

void item(const Call& call) {
  call.outputs[0] = call.input(0).items()[position(call, 1, call.input(0).size() - 1)];
}

void length(const Call& call) { call.outputs[0] = Tensor::scalar(call.input(0).size()); }

std::vector<int64_t> part_sizes(const Tensor* given, int64_t total) {
  constexpr int64_t kMostParts = 1 << 22;
  if (given && given->rank() > 0) return given->to_vector<int64_t>();
  const int64_t each = given ? std::min(scalar_of<int64_t>(*given), total + 1) : 1;
  if (each < 1) fail("a part cannot have size {}", each);
  const int64_t count = divide_up(total, each);
  if (count > kMostParts) fail("cannot split into {} parts; the limit is {}", count, kMostParts);
  std::vector<int64_t> sizes(count, each);
  if (total % each != 0) sizes.back() = total % each;
  return sizes;
}

void split_to_sequence(const Call& call) {
  const Tensor& x = call.input(0);
  const int64_t axis = resolve_axis(call.attributes().integer("axis", 0), x.rank());
  const int64_t total = x.shape()[axis];
  const bool keeps_axis = ops::split_drops_axis(call.query()) != true;
  Items items;
  int64_t start = 0;
  for (const int64_t size : part_sizes(call.optional(1), total)) {
    if (size < 0 || size > total - start) fail("a part of {} does not fit in {}", size, total);
    items.push_back(keeps_axis ? sliced(x, axis, start, size) : selected(x, axis, start));
    start += size;
  }
  if (start != total) fail("the parts add up to {}; expected {}", start, total);
  return_sequence(call, std::move(items));
}

void concat_from_sequence(const Call& call) {
  Items items(call.input(0).items().begin(), call.input(0).items().end());
  if (items.empty()) fail("the sequence is empty");
  const int64_t axis = call.attributes().integer("axis", 0);
  std::vector<const Tensor*> parts;
  for (Tensor& part : items) {
    if (call.attributes().flag("new_axis")) {
      const int64_t at = resolve_axis(axis, part.rank() + 1);
      part = reshaped(part, part.shape().slice(0, at) + Shape{1} + part.shape().from(at));
    }
    parts.push_back(&part);
  }
  const ir::Node node{Op::Concat, ir::ValueIds(parts.size()), {0}, {{"axis", axis}}};
  kernel_for(Op::Concat)({node, parts, call.outputs, call.pool});
}

void optional(const Call& call) { call.outputs[0] = call.optional(0) ? call.input(0) : Tensor{}; }

void has_element(const Call& call) {
  call.outputs[0] = Tensor::scalar(call.optional(0) && call.input(0));
}

void element(const Call& call) {
  if (!call.input(0)) fail("the optional is absent");
  call.outputs[0] = call.input(0);
}

constexpr Entry kContainerKernels[] = {
    {Op::SequenceEmpty, empty},
    {Op::SequenceConstruct, construct},
    {Op::SequenceInsert, insert},
    {Op::SequenceErase, erase},
    {Op::SequenceAt, item},
    {Op::SequenceLength, length},
    {Op::SplitToSequence, split_to_sequence},
    {Op::ConcatFromSequence, concat_from_sequence},
    {Op::Optional, optional},
    {Op::OptionalHasElement, has_element},
    {Op::OptionalGetElement, element},
};

}  // namespace

std::span<const Entry> container_kernels() { return kContainerKernels; }

}  // namespace narrowcast::reference
