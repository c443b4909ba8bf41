#include "runtime/append_buffers.h"

#include "ops/registry.h"
#include "tensor/copy.h"
#include "tensor/views.h"

namespace narrowcast::runtime {

bool AppendBuffer::can_extend(const Tensor& head, int64_t axis, int64_t length) const {
  return holds(head) && head.data() == whole_.data() && head.shape() == filled_ &&
         head.strides() == whole_.strides() && length <= whole_.shape()[axis];
}

void AppendBuffer::concat(const Call& call) {
  const Shape shape = ops::result_shape(call.query());
  const int64_t axis = resolve_axis(call.attributes().integer("axis", 0), shape.size());
  const bool in_place = can_extend(call.input(0), axis, shape[axis]);
  if (!in_place) {
    Shape capacity = shape;
    if (shape.elements() > 0) capacity[axis] *= 2;
    const Arena::Scope heap(nullptr);
    whole_ = Tensor::empty(call.input(0).dtype(), capacity);
  }
  // If this run fails, the next one's operand is shorter than this, and moves to new storage.
  filled_ = shape;
  const Tensor result = whole_.view(shape, whole_.strides());
  int64_t start = in_place ? call.input(0).shape()[axis] : 0;
  for (const Tensor* part : call.inputs.subspan(in_place ? 1 : 0)) {
    copy(*part, sliced(result, axis, start, part->shape()[axis]), call.pool);
    start += part->shape()[axis];
  }
  call.outputs[0] = result;
}

AppendBuffers::AppendBuffers(const Block& main, const Links& links) : buffers_(links.size()) {
  for (size_t i = 0; i < links.size(); ++i) link_of_[main.inputs[links[i].input]] = i;
  if (!links.empty()) follow(main);
  // Any other tensor would outgrow its buffer at once, and is better off in the arena.
  std::vector<bool> grows(links.size());
  for (size_t i = 0; i < links.size(); ++i) {
    const auto found = link_of_.find(main.outputs[links[i].output]);
    grows[i] = found != link_of_.end() && found->second == i;
  }
  std::erase_if(link_of_, [&](const auto& entry) { return !grows[entry.second]; });
}

void AppendBuffers::follow(const Block& block) {
  const auto pass_on = [&](ir::ValueId from, ir::ValueId to) {
    if (const auto found = link_of_.find(from); found != link_of_.end() && to != ir::kAbsent)
      link_of_.emplace(to, found->second);
  };
  for (const Step& step : block.steps) {
    const ir::Node& node = step.node;
    if (node.op == ir::Op::Concat || node.op == ir::Op::Identity)
      pass_on(node.inputs[0], node.output());
    if (node.op != ir::Op::If) continue;
    // A merged decoder has one branch for its first step, and one for those with a cache.
    for (const Block& branch : step.bodies) {
      follow(branch);
      for (size_t i = 0; i < node.outputs.size(); ++i) pass_on(branch.outputs[i], node.outputs[i]);
    }
  }
}

AppendBuffer* AppendBuffers::of(const ir::Node& node) {
  if (node.op != ir::Op::Concat) return nullptr;
  const auto found = link_of_.find(node.output());
  return found == link_of_.end() ? nullptr : &buffers_[found->second];
}

}  // namespace narrowcast::runtime
