#include "analysis/isolated_run.h"

#include "narrowcast/error.h"
#include "narrowcast/interruption.h"
#include "reference/reference.h"
#include "tensor/copy.h"
#include "tensor/paging.h"
#include "tensor/reader.h"

namespace narrowcast::analysis {
namespace {

// Where values have no partners, as in a stream that another tool has renamed, a chain of steps can
// reach back to the inputs. Results are kept this far apart, so that it is not run again and again.
constexpr int32_t kLongestChain = 64;

bool can_stand_for(const Tensor& reference, const ir::Type& type) {
  if (!reference || is_container(type.dtype) || is_float(reference.dtype()) != is_float(type.dtype))
    return false;
  return !type.shape ||
         std::ranges::equal(*type.shape, reference.shape(),
                            [](int64_t known, int64_t size) { return known < 0 || known == size; });
}

}  // namespace

// Walks the blocks as runtime::Interpreter does, but only notes where each value comes from.
class IsolatedRun::Unroller {
 public:
  Unroller(IsolatedRun& run, const runtime::InterpretedProgram& program, const Pairing& pairing)
      : run_(run), types_(program.types()), pairing_(pairing), sources_(types_.size()) {
    for (size_t id = 0; id < sources_.size(); ++id) sources_[id].given = &program.constants()[id];
  }

  Source give(Tensor tensor) { return {.given = &run_.given_.emplace_back(std::move(tensor))}; }

  // Returns the block's outputs.
  std::vector<Source> unroll(const runtime::Block& block, std::span<const Source> arguments) {
    for (size_t i = 0; i < block.inputs.size(); ++i) set(block.inputs[i], arguments[i]);
    for (const runtime::Step& step : block.steps) {
      const std::vector<Source> results = step.kernel                  ? call(step)
                                          : step.node.op == ir::Op::If ? branch(step)
                                                                       : loop(step);
      for (size_t i = 0; i < step.node.outputs.size(); ++i) set(step.node.outputs[i], results[i]);
    }
    return sources_of(block.outputs);
  }

 private:
  std::vector<Source> sources_of(const ir::ValueIds& ids) const {
    std::vector<Source> sources;
    sources.reserve(ids.size());
    for (const ir::ValueId id : ids) sources.push_back(id == ir::kAbsent ? Source{} : sources_[id]);
    return sources;
  }

  std::vector<Source> call(const runtime::Step& step) {
    const Index index = run_.add({.call = &step, .operands = sources_of(step.node.inputs)});
    std::vector<Source> results(step.node.outputs.size());
    for (int32_t i = 0; i < std::ssize(results); ++i) results[i] = {index, i};
    return results;
  }

  std::vector<Source> branch(const runtime::Step& step) {
    const bool condition = scalar_of<bool>(run_.load(sources_[step.node.inputs[0]]));
    return unroll(step.bodies[condition ? 0 : 1], {});
  }

  std::vector<Source> loop(const runtime::Step& step) {
    const runtime::Block& body = step.bodies[0];
    // The iteration number, the condition, and the carried values.
    std::vector<Source> arguments = sources_of(step.node.inputs);
    arguments.resize(body.inputs.size());
    const bool counted = step.node.input(0) != ir::kAbsent;
    const int64_t limit = counted ? scalar_of<int64_t>(run_.load(arguments[0])) : INT64_MAX;
    if (step.node.input(1) == ir::kAbsent) arguments[1] = give(Tensor::scalar(true));
    const size_t first_scanned = arguments.size() - 1;
    std::vector<std::vector<Source>> scanned(body.outputs.size() - first_scanned);
    for (int64_t count = 0; count < limit && scalar_of<bool>(run_.load(arguments[1])); ++count) {
      Interruption::check();
      arguments[0] = give(Tensor::scalar(count));
      const std::vector<Source> results = unroll(body, arguments);
      std::copy_n(results.begin(), first_scanned, arguments.begin() + 1);
      for (size_t i = 0; i < scanned.size(); ++i) scanned[i].push_back(results[first_scanned + i]);
    }
    std::vector<Source> results(arguments.begin() + 2, arguments.end());
    for (size_t i = 0; i < scanned.size(); ++i) {
      const size_t output = first_scanned + i;
      results.push_back(scanned[i].empty()
                            ? give(Tensor::empty(types_[body.outputs[output]].dtype,
                                                 Shape{0} + body.empty_shapes[output]))
                            : Source{run_.add({.operands = std::move(scanned[i])})});
    }
    return results;
  }

  void set(ir::ValueId id, Source source) {
    if (id == ir::kAbsent) return;
    sources_[id] = source;
    if (std::cmp_greater_equal(id, pairing_.size()) || pairing_[id] == ir::kAbsent) return;
    const auto references = run_.tape_.occurrences(pairing_[id]);
    std::vector<Source>& local = run_.local_results_[pairing_[id]];
    if (local.size() == references.size()) return;
    const reference::Tape::View& reference = references[local.size()].view;
    local.push_back(source);
    if (!can_stand_for(reference.tensor, types_[id])) return;
    const DType dtype = types_[id].dtype;
    const bool is_at_hand =
        reference.buffer == reference::Tape::kNoBuffer && reference.tensor.dtype() == dtype;
    sources_[id] = is_at_hand ? Source{.given = &reference.tensor}
                              : Source{run_.add({.reference = &reference, .dtype = dtype})};
  }

  IsolatedRun& run_;
  std::span<const ir::Type> types_;
  const Pairing& pairing_;
  std::vector<Source> sources_;
};

IsolatedRun::IsolatedRun(const runtime::InterpretedProgram& narrowed, const Pairing& pairing,
                         std::span<const Tensor> inputs, reference::Tape& tape)
    : tape_(tape), local_results_(pairing.empty() ? 0 : std::ranges::max(pairing) + 1) {
  Unroller unroller(*this, narrowed, pairing);
  std::vector<Source> arguments;
  for (const Tensor& input : inputs) arguments.push_back(unroller.give(input));
  try {
    unroller.unroll(narrowed.main(), arguments);
  } catch (const Error&) {
    return;  // A condition has failed. The results before it can still be had.
  }
}

IsolatedRun::Index IsolatedRun::add(Step step) {
  std::vector<Index> needs;
  for (const Source& operand : step.operands) {
    if (operand.step < 0) continue;
    needs.push_back(operand.step);
    Step& before = steps_[operand.step];
    ++before.readers;
    step.depth = std::max(step.depth, (before.depth % kLongestChain) + 1);
  }
  steps_.push_back(std::move(step));
  return add_step(std::move(needs));
}

Tensor IsolatedRun::load(Source source) {
  if (source.step >= 0) return evaluate(source.step, source.result);
  return source.given ? *source.given : Tensor{};
}

Tensor IsolatedRun::local_result(ir::ValueId id, size_t occurrence) {
  if (std::cmp_greater_equal(id, local_results_.size()) || occurrence >= local_results_[id].size())
    return {};
  if (std::exchange(segment_, tape_.focused()) != tape_.focused()) {
    for (const Index step : std::exchange(kept_for_segment_, {})) drop(step);
  }
  try {
    const Tensor result = load(local_results_[id][occurrence]);
    const Tensor& reference = tape_.occurrences(id)[occurrence].view.tensor;
    return can_stand_for(reference, {result.dtype(), result.shape()}) ? result : Tensor{};
  } catch (const Error&) {
    return {};
  }
}

std::vector<Tensor> IsolatedRun::compute(Index index) {
  const Step& step = steps_[index];
  if (step.reference) {
    const Tensor tensor = tape_.load(*step.reference);
    return {tensor.dtype() == step.dtype ? tensor : tensor.contiguous(step.dtype)};
  }
  std::vector<Tensor> operands;
  operands.reserve(step.operands.size());
  for (const Source& source : step.operands) operands.push_back(load(source));
  if (!step.call) return {stacked(operands)};
  const ir::Node& node = step.call->node;
  std::vector<Tensor> results(node.outputs.size());
  step.call->kernel({node, reference::pointers_to(node, operands), results, tape_.pool()});
  return results;
}

bool IsolatedRun::keep(Index index, std::vector<Tensor>& results) {
  // Such as the decoded weights that each iteration of a Loop reads.
  constexpr int32_t kManyReaders = 16;
  const Step& step = steps_[index];
  // Conditions are asked for one by one while a Loop is unrolled, and each follows from the last.
  const bool are_counters = std::ranges::all_of(results, [](const Tensor& result) {
    return result.size() == 1 && !is_float(result.dtype());
  });
  if (step.depth == kLongestChain || (are_counters && !is_sequence(results[0].dtype()))) {
    for (Tensor& result : results) {
      if (!result || is_sequence(result.dtype())) continue;
      // A small view must not keep its buffer alive.
      const bool is_small = result.bytes() < reference::kSmallestPagedBytes;
      result = is_small ? result.clone() : paged_out(result, reference::kSmallestPagedBytes);
    }
    return true;
  }
  if (step.readers < kManyReaders) return false;
  kept_for_segment_.push_back(index);
  return true;
}

}  // namespace narrowcast::analysis
