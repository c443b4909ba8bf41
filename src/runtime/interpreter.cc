#include "runtime/interpreter.h"

#include <chrono>

#include "base/errors.h"
#include "narrowcast/interruption.h"
#include "tensor/copy.h"
#include "tensor/reader.h"

namespace narrowcast::runtime {

using ir::kAbsent;
using ir::ValueId;

namespace {

// A shorter loop gains less from appending in place than it takes to prepare for that.
constexpr int64_t kIterationsBeforeAppending = 16;

Links carried_links(size_t count) {
  Links links;
  for (size_t i = 0; i < count; ++i) links.push_back({.output = 1 + i, .input = 2 + i});
  return links;
}

}  // namespace

void Interpreter::run(const Block& block, std::span<const Tensor> arguments,
                      std::span<Tensor> results, size_t first_step) {
  for (size_t i = 0; i < block.inputs.size(); ++i) set(block.inputs[i], arguments[i]);
  complete(block, results, first_step);
}

void Interpreter::complete(const Block& block, std::span<Tensor> results, size_t first_step) {
  run_steps(std::span(block.steps).subspan(first_step));
  for (size_t i = 0; i < results.size(); ++i) results[i] = frame_.values[block.outputs[i]];
  release(block.released_at_end);
}

void Interpreter::run_steps(std::span<const Step> steps) {
  for (const Step& step : steps) {
    with_context(step.node.origin, [&] {
      if (step.kernel) {
        run_kernel(step);
      } else if (step.node.op == ir::Op::If) {
        run_if(step);
      } else {
        run_loop(step);
      }
    });
    release(step.released);
    Interruption::check();
  }
}

void Interpreter::run_kernel(const Step& step) {
  using Clock = std::chrono::steady_clock;
  const ir::Node& node = step.node;
  frame_.operands.clear();
  for (const ValueId id : node.inputs) {
    frame_.operands.push_back(id == kAbsent ? nullptr : &frame_.values[id]);
  }
  const size_t count = node.outputs.size();
  if (frame_.results.size() < count) frame_.results.resize(count);
  const Clock::time_point start = observer_ ? Clock::now() : Clock::time_point{};
  const Call call{node,
                  frame_.operands,
                  {frame_.results.data(), count},
                  pool_,
                  &frame_.memos[node.output() + 1],
                  step.released};
  if (AppendBuffer* buffer = appends_ ? appends_->of(node) : nullptr) {
    buffer->concat(call);
  } else {
    step.kernel(call);
  }
  if (observer_) {
    observer_->on_step(call, std::chrono::duration<double>(Clock::now() - start).count());
  }
  for (size_t i = 0; i < count; ++i) set(node.outputs[i], std::move(frame_.results[i]));
}

void Interpreter::run_if(const Step& step) {
  const Block& branch = step.bodies[scalar_of<bool>(frame_.values[step.node.inputs[0]]) ? 0 : 1];
  run_steps(branch.steps);
  for (size_t i = 0; i < step.node.outputs.size(); ++i) {
    set(step.node.outputs[i], frame_.values[branch.outputs[i]]);
  }
  release(branch.released_at_end);
}

void Interpreter::run_loop(const Step& step) {
  const ir::Node& node = step.node;
  const Block& body = step.bodies[0];
  const bool counted = node.input(0) != kAbsent;
  const bool conditional = node.input(1) != kAbsent;
  const int64_t limit = counted ? scalar_of<int64_t>(frame_.values[node.inputs[0]]) : INT64_MAX;

  // The iteration number, the condition, and the carried values.
  std::vector<Tensor> arguments(body.inputs.size());
  arguments[1] = conditional ? frame_.values[node.inputs[1]] : Tensor::scalar(true);
  for (size_t i = 2; i < arguments.size(); ++i) arguments[i] = frame_.values[node.inputs[i]];
  const size_t carried = arguments.size() - 2;

  // The condition, the carried values, and one slice of each scanned output.
  std::vector<Tensor> results(body.outputs.size());
  std::vector<std::vector<Tensor>> scanned(results.size() - 1 - carried);
  std::optional<AppendBuffers> appends;
  for (int64_t iteration = 0; iteration < limit && scalar_of<bool>(arguments[1]); ++iteration) {
    Interruption::check();  // The body may have no steps.
    arguments[0] = Tensor::scalar(iteration);
    // Observers tell tensors apart by their storage, which appending in place would share.
    if (iteration == kIterationsBeforeAppending && !observer_) {
      appends.emplace(body, carried_links(carried));
    }
    // Moved, so that the body can write over a carried value.
    for (size_t i = 0; i < arguments.size(); ++i) {
      set(body.inputs[i], std::exchange(arguments[i], {}));
    }
    Interpreter(frame_, types_, pool_, observer_, appends ? &*appends : nullptr)
        .complete(body, results);
    std::move(results.begin(), results.end() - std::ssize(scanned), arguments.begin() + 1);
    for (size_t i = 0; i < scanned.size(); ++i) {
      scanned[i].push_back(std::move(results[1 + carried + i]));
    }
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] == kAbsent) continue;
    if (i < carried && !arguments[2 + i] && !is_optional(types_[node.outputs[i]].dtype)) {
      fail("it did not iterate, so output {} is still an absent optional", i);
    }
    set(node.outputs[i], i < carried ? arguments[2 + i] : stack(scanned[i - carried], body, 1 + i));
  }
}

Tensor Interpreter::stack(const std::vector<Tensor>& slices, const Block& body,
                          size_t output) const {
  Tensor result = slices.empty() ? Tensor::empty(types_[body.outputs[output]].dtype,
                                                 Shape{0} + body.empty_shapes[output])
                                 : stacked(slices);
  if (observer_) observer_->on_stack(slices, result);
  return result;
}

void Interpreter::set(ValueId id, Tensor tensor) {
  if (id == kAbsent) return;
  if (const DType dtype = types_[id].dtype; tensor.dtype() != present(dtype)) {
    ensure(!tensor && is_optional(dtype), "a result has the type that was inferred for it");
  }
  if (observer_) observer_->on_value(id, tensor);
  frame_.values[id] = std::move(tensor);
}

void Interpreter::release(const ir::ValueIds& ids) {
  for (const ValueId id : ids) frame_.values[id].reset();
}

}  // namespace narrowcast::runtime
