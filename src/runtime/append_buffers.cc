#include "runtime/append_buffers.h"

#include <unordered_set>

#include "ops/registry.h"
#include "tensor/copy.h"
#include "tensor/views.h"

namespace narrowcast::runtime {

bool AppendBuffer::is_last_result(const Tensor& tensor) const {
  return holds(tensor) && tensor.data() == filled_.data() && tensor.shape() == filled_.shape() &&
         tensor.strides() == filled_.strides();
}

void AppendBuffer::concat(const Call& call) {
  const Shape shape = ops::result_shape(call.query());
  const int64_t axis = resolve_axis(call.attributes().integer("axis", 0), shape.size());
  const int64_t length = shape[axis];
  std::optional<size_t> in_place;
  int64_t before = 0;
  for (size_t i = 0; i < call.inputs.size() && !in_place; ++i) {
    if (axis == axis_ && is_last_result(call.input(i))) {
      in_place = i;
      grows_at_front_ |= before > 0;
      grows_at_back_ |= before + call.input(i).shape()[axis] < length;
    } else {
      before += call.input(i).shape()[axis];
    }
  }
  if (in_place && before <= start_ && start_ - before + length <= whole_.shape()[axis]) {
    start_ -= before;
  } else {
    const int64_t room = shape.elements() > 0 ? length : 0;
    in_place.reset();
    axis_ = axis;
    start_ = grows_at_front_ ? room : 0;
    Shape capacity = shape;
    capacity[axis] += start_ + (grows_at_back_ || !grows_at_front_ ? room : 0);
    const Arena::Scope heap(nullptr);
    whole_ = Tensor::empty(call.input(0).dtype(), capacity);
  }
  // If this run fails, the next one's operand is shorter than this, and moves to new storage.
  filled_ = sliced(whole_, axis, start_, length);
  int64_t start = 0;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const int64_t count = call.input(i).shape()[axis];
    if (in_place != i) copy(call.input(i), sliced(filled_, axis, start, count), call.pool);
    start += count;
  }
  call.outputs[0] = filled_;
}

// Any other Concat would outgrow the buffer at once, and is better off in the arena.
AppendBuffers::AppendBuffers(const Block& main, const Links& links) : buffers_(links.size()) {
  if (links.empty()) return;
  Sources sources;
  for (const Link& link : links) sources[main.inputs[link.input]];
  follow(main, sources);
  for (size_t i = 0; i < links.size(); ++i) {
    std::unordered_set<ir::ValueId> way;
    for (ir::ValueIds next{main.outputs[links[i].output]}; !next.empty();) {
      const auto found = sources.find(next.back());
      next.pop_back();
      if (found != sources.end() && way.insert(found->first).second)
        next.insert(next.end(), found->second.begin(), found->second.end());
    }
    if (!way.contains(main.inputs[links[i].input])) continue;
    for (const ir::ValueId id : way) link_of_.emplace(id, i);
  }
}

void AppendBuffers::follow(const Block& block, Sources& sources) {
  const auto pass_on = [&](ir::ValueId from, ir::ValueId to) {
    if (sources.contains(from) && to != ir::kAbsent) sources[to].push_back(from);
  };
  for (const Step& step : block.steps) {
    const ir::Node& node = step.node;
    if (node.op == ir::Op::Concat || node.op == ir::Op::Identity) {
      for (const ir::ValueId input : node.inputs) pass_on(input, node.output());
    }
    if (node.op != ir::Op::If) continue;
    // A merged decoder has one branch for its first step, and one for those with a cache.
    for (const Block& branch : step.bodies) {
      follow(branch, sources);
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
