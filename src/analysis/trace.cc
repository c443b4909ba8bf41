#include "analysis/trace.h"

#include <numeric>
#include <set>
#include <unordered_map>

#include "narrowcast/error.h"
#include "reference/map.h"

namespace narrowcast::analysis {
namespace {

using ir::ValueId;

template <class Function>
class ValueWatcher final : public runtime::Observer {
 public:
  explicit ValueWatcher(Function function) : function_(std::move(function)) {}
  void on_value(ValueId id, Tensor& tensor) override { function_(id, tensor); }

 private:
  Function function_;
};

// True if `step`, or a block inside it, sets a value for which `is_wanted` holds.
bool sets_any(const runtime::Step& step, FunctionRef<bool(ValueId)> is_wanted) {
  return std::ranges::any_of(step.node.outputs, is_wanted) ||
         std::ranges::any_of(step.bodies, [&](const runtime::Block& body) {
           return std::ranges::any_of(body.inputs, is_wanted) ||
                  std::ranges::any_of(
                      body.steps, [&](const auto& inner) { return sets_any(inner, is_wanted); });
         });
}

// A node's local result, plus the error that has come to it from upstream.
double with_local_error(double now, double reference, double local) {
  if (now == reference) return local;
  // A value that underflowed upstream stays zero.
  return local == reference || now == 0 ? now : local + (now - reference);
}

}  // namespace

TracedModules::TracedModules(const ir::Module& original, reference::Sums sums)
    : precise_(reference::compile(original, Rounding::kNone, sums)),
      value_count_(original.values.size()),
      sums_(sums) {}

void TracedModules::add(ir::Module narrowed, ir::ValueIds ranked) {
  Pairing same_ids(value_count_);
  std::iota(same_ids.begin(), same_ids.end(), 0);
  add(std::move(narrowed), std::move(ranked), std::move(same_ids), Rounding::kEveryNode);
}

void TracedModules::add(ir::Module narrowed, ir::ValueIds ranked, Pairing pairing,
                        Rounding rounding) {
  narrowed_.push_back({reference::compile(std::move(narrowed), rounding, sums_), std::move(pairing),
                       std::move(ranked)});
}

Trace::Trace(const TracedModules& modules, std::vector<Tensor> inputs,
             std::vector<Tensor> narrowed_inputs, ThreadPool& pool, reference::SegmentLimits limits)
    : modules_(modules),
      inputs_(std::move(inputs)),
      narrowed_inputs_(std::move(narrowed_inputs)),
      tape_(modules.precise(), modules.value_count(), inputs_, pool, limits) {
  for (const TracedModules::Narrowed& narrowed : modules.narrowed())
    isolated_.emplace_back(*narrowed.strict, narrowed.pairing, narrowed_inputs_, tape_);
}

void Trace::focus_on(ValueId id, size_t occurrence) {
  tape_.focus(tape_.segment_of(tape_.occurrences(id)[occurrence].entry));
}

Tensor Trace::reference(ValueId id, size_t occurrence) {
  focus_on(id, occurrence);
  return tape_.load(tape_.occurrences(id)[occurrence].view);
}

Tensor Trace::local_result(size_t narrowed, ValueId id, size_t occurrence) {
  focus_on(id, occurrence);
  return isolated_[narrowed].local_result(id, occurrence);
}

void Trace::compare(size_t narrowed,
                    FunctionRef<void(ValueId, const Tensor&, const Tensor&)> visit) {
  const auto& [strict, pairing, ranked] = modules_.narrowed()[narrowed];
  std::vector<size_t> seen(modules_.value_count());
  ValueWatcher watcher([&, &pairing = pairing](ValueId id, const Tensor& tensor) {
    if (std::cmp_greater_equal(id, pairing.size()) || pairing[id] == ir::kAbsent) return;
    const size_t occurrence = seen[pairing[id]]++;
    if (occurrence >= tape_.occurrences(pairing[id]).size()) return;
    if (const Tensor expected = reference(pairing[id], occurrence))
      visit(pairing[id], tensor, expected);
  });
  try {
    strict->resume(0, strict->constants(), narrowed_inputs_, tape_.pool(), watcher);
  } catch (const Error&) {
    return;
  }
}

// Sets the values that are alive before a step of the main block. False if the tape lacks one.
bool Trace::load_values_before(size_t step, std::vector<Tensor>& values) {
  std::set<ValueId> alive;
  for (const runtime::Step& earlier : std::span(modules_.precise().main().steps).first(step)) {
    alive.insert(earlier.node.outputs.begin(), earlier.node.outputs.end());
    for (const ValueId id : earlier.released) alive.erase(id);
  }
  alive.erase(ir::kAbsent);
  const auto view_of = [this](ValueId id) -> auto& { return tape_.occurrences(id)[0].view; };
  if (!std::ranges::all_of(alive, [&](ValueId id) { return bool{view_of(id).tensor}; }))
    return false;
  for (const ValueId id : alive) values[id] = tape_.load(view_of(id));
  return true;
}

std::vector<Tensor> Trace::replay(size_t narrowed, std::span<const ValueId> chosen) {
  const runtime::InterpretedProgram& precise = modules_.precise();
  std::unordered_map<ValueId, size_t> seen;
  for (const ValueId id : chosen) seen[id] = 0;
  const auto is_chosen = [&](ValueId id) { return seen.contains(id); };
  const std::vector<runtime::Step>& steps = precise.main().steps;
  const auto first =
      std::ranges::find_if(steps, [&](const auto& step) { return sets_any(step, is_chosen); });
  if (first == steps.end()) return tape_.outputs();
  if (!tape_.occurrences(first->node.output()).empty()) focus_on(first->node.output(), 0);
  std::vector<Tensor> values = precise.constants();
  size_t start = first - steps.begin();
  if (!load_values_before(start, values)) start = 0;

  ValueWatcher watcher([&](ValueId id, Tensor& tensor) {
    const auto found = seen.find(id);
    if (found == seen.end() || found->second == tape_.occurrences(id).size()) return;
    const size_t occurrence = found->second++;
    const Tensor local = local_result(narrowed, id, occurrence);
    if (!local || local.shape() != tensor.shape()) return;
    const Tensor expected = reference(id, occurrence);
    tensor = reference::map_elements<double, 3>(
        std::array<const Tensor*, 3>{&tensor, &expected, &local}, tensor.dtype(), tape_.pool(),
        [](double now, double was, double own) { return with_local_error(now, was, own); });
  });
  return precise.resume(start, std::move(values), inputs_, tape_.pool(), watcher);
}

}  // namespace narrowcast::analysis
