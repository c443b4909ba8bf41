#include "analysis/attribution.h"

#include <cmath>
#include <numeric>

#include "analysis/diagnosis.h"
#include "analysis/error_meter.h"
#include "analysis/sensitivity.h"
#include "analysis/user_modules.h"
#include "narrowcast/error.h"
#include "ops/registry.h"

namespace narrowcast::analysis {
namespace {

using ir::ValueId;

LossSums sizes_of(std::span<const TracedSample> samples, const Loss& loss, const LossSums& all) {
  LossSums sizes;
  for (const TracedSample& sample : samples) sizes.merge(loss.sizes(sample.reference));
  sizes.adopt_parts(all);
  return sizes;
}

// Where any disturbance changes the outputs much, as before a vocoder's phase, every node would be
// replayed alone. So a long run gets only enough replays to find the worst node or two.
int64_t most_replays(const reference::Tape& tape) {
  constexpr int64_t kBytesToCompute = int64_t{100} << 30;
  constexpr int64_t kFewest = 24;
  return std::max(kFewest, kBytesToCompute / (tape.total_bytes() + 1));
}

class Attribution {
 public:
  Attribution(const ir::Module& original, const ir::Module& narrowed,
              std::span<const TracedSample> samples, const Loss& loss, const LossSums& all,
              ThreadPool& pool)
      : original_(original),
        modules_(original),
        objective_(loss, sizes_of(samples, loss, all)),
        probes_(std::max(2, kProbes / static_cast<int>(samples.size()))),
        pool_(pool),
        positions_(original.values.size(), kNoNode) {
    ir::for_each_node(original.graph, [&](const ir::Node& node) {
      const ValueId id = key_of(node);
      note_passing(node);
      if (!is_float(original.dtype(id))) return;
      positions_[id] = nodes_.size();
      nodes_.push_back({&node});
      ids_.push_back(id);
    });
    Pairing pairing = pair_by_name(original, narrowed);
    counterparts_ = find_counterparts(narrowed, pairing);
    modules_.add(narrowed, ids_, std::move(pairing), Rounding::kEveryNodeHeldWide);
  }

  // A sample is traced alone. What a stream's error has beyond that came through the carried
  // outputs, so those must weigh more.
  void weigh_build_up(std::span<const TracedSample> samples, const ir::Module& narrowed,
                      const runtime::Links& links) {
    double built_up = 0;
    double carried = 0;
    for (const TracedSample& sample : samples) {
      if (sample.stream_errors.empty()) return;
      const std::vector<Tensor> results =
          modules_.narrowed()[0].strict->run(sample.narrowed_inputs, pool_);
      for (size_t i = 0; i < original_.outputs.size(); ++i) {
        const auto port =
            std::ranges::find(narrowed.outputs, original_.outputs[i].name, &Port::name);
        const OutputMeter meter({results[port - narrowed.outputs.begin()], sample.reference[i]});
        const double alone = std::pow(meter.figure().error, 2);
        built_up += std::pow(sample.stream_errors[i], 2) - alone;
        if (std::ranges::count(links, i, &runtime::Link::output) > 0) carried += alone;
      }
    }
    if (!(carried > 0 && built_up > 0)) return;
    for (const runtime::Link& link : links)
      objective_.magnify(link.output, std::sqrt(1 + (built_up / carried)));
  }

  void examine(const Calibration& ranges, const TracedSample& sample, FunctionRef<void()> tick) {
    // A node is diagnosed if it has this share of one sample's error.
    constexpr double kNotable = 0.002;
    tick();
    Trace trace(modules_, sample.original_inputs, sample.narrowed_inputs, pool_);
    trace.compare(0, [this](ValueId id, const Tensor& got, const Tensor& reference) {
      if (positions_[id] == kNoNode) return;
      nodes_[positions_[id]].error.add(got, reference);
      nodes_[positions_[id]].compared = true;
    });
    Diagnosis diagnosis(original_, trace, ranges);
    const std::vector<double> by_id = estimate_sensitivities(
        trace, objective_, probes_, std::bind_front(&Diagnosis::note_local_result, &diagnosis))[0];
    std::vector<double> estimates(ids_.size());
    std::ranges::transform(ids_, estimates.begin(), [&](ValueId id) { return by_id[id]; });

    std::map<std::pair<size_t, size_t>, double> replayed;
    const auto replay = [&](size_t first, size_t count) {
      tick();
      const auto [entry, is_new] = replayed.try_emplace({first, count});
      if (is_new) entry->second = measure(trace, std::span(ids_).subspan(first, count));
      return entry->second;
    };
    std::vector<double> sensitivities = estimates;
    check_estimates(sensitivities,
                    {.negligible = std::min(0.01 * replay(0, ids_.size()), 1e-4),
                     .most_measurements = most_replays(trace.tape())},
                    replay);
    confirm_worst(sensitivities, replay);
    move_to_start_of_fault(sensitivities, diagnosis);

    const double total = std::reduce(sensitivities.begin(), sensitivities.end());
    for (size_t i = 0; i < nodes_.size(); ++i) {
      NodeError& found = nodes_[i];
      const double sensitivity = sensitivities[i];
      found.sensitivity += sensitivity;
      if (sensitivity <= std::max(found.diagnosed_sensitivity, kNotable * total)) continue;
      found.diagnosed_sensitivity = sensitivity;
      found.cause =
          diagnosis.cause_of(*found.node, counterpart(ids_[i]), sensitivity > 4 * estimates[i]);
      found.cause.second += scope_of(*found.node);
    }
  }

  std::vector<NodeFinding> findings(const Calibration& ranges) {
    double total = 0;
    for (const NodeError& found : nodes_) total += found.sensitivity;
    std::vector<NodeFinding> findings;
    for (const NodeError& found : nodes_) {
      const ValueId id = key_of(*found.node);
      findings.push_back(
          {.tensor = original_.values[id].name,
           .name = found.node->name,
           .op = std::string(name_of(found.node->op)),
           .module = user_module_of(original_, *found.node),
           .format = counterpart(id).format,
           .largest = ranges[id].peak(),
           .smallest = ranges[id].smallest,
           .error = found.compared ? std::optional(found.error.error()) : std::nullopt,
           .share = total > 0 ? found.sensitivity / total : 0,
           .cause = found.cause.first,
           .detail = found.cause.second});
    }
    return findings;
  }

 private:
  // Backward passes over all samples. A node's estimate then scatters by about a third.
  static constexpr int kProbes = 20;
  static constexpr size_t kNoNode = SIZE_MAX;

  struct NodeError {
    const ir::Node* node;
    // With all that comes from upstream.
    ErrorMeter error;
    bool compared = false;
    double sensitivity = 0;
    double diagnosed_sensitivity = 0;
    std::pair<Cause, std::string> cause{Cause::kRounding, ""};
  };

  Counterpart counterpart(ValueId id) const {
    const auto found = counterparts_.find(id);
    return found == counterparts_.end() ? Counterpart{} : found->second;
  }

  // The true sensitivity of a group of nodes.
  double measure(Trace& trace, std::span<const ValueId> ids) const {
    std::vector<Tensor> outputs;
    try {
      outputs = trace.replay(0, ids);
    } catch (const Error&) {
      return kWorstSensitivity;
    }
    return objective_.measure(outputs, trace.tape().outputs());
  }

  // First order can also overstate, so the nodes that will be named first are replayed alone.
  static void confirm_worst(std::vector<double>& sensitivities,
                            FunctionRef<double(size_t, size_t)> replay) {
    constexpr int kMostReplays = 4;
    std::vector<double> unconfirmed = sensitivities;
    for (int count = 0; count < kMostReplays && !sensitivities.empty(); ++count) {
      const size_t worst = std::ranges::max_element(unconfirmed) - unconfirmed.begin();
      if (unconfirmed[worst] <= 0) return;
      unconfirmed[worst] = 0;
      sensitivities[worst] = replay(worst, 1);
    }
  }

  // A value that is out of range because its operand was is not where the fault starts.
  void move_to_start_of_fault(std::vector<double>& sensitivities,
                              const Diagnosis& diagnosis) const {
    std::map<ValueId, size_t> starts;
    const auto start_of = [&](auto& self, ValueId id) -> std::optional<size_t> {
      if (const auto found = starts.find(id); found != starts.end()) return found->second;
      for (auto [at, end] = passed_on_.equal_range(id); at != end; ++at) {
        if (const auto start = self(self, at->second)) return start;
      }
      return std::nullopt;
    };
    for (size_t i = 0; i < sensitivities.size(); ++i) {
      const ir::Node& node = *nodes_[i].node;
      const bool moves = ops::definition(node.op).role == ops::Role::kMovement;
      const bool out_of_range = diagnosis.is_out_of_range(ids_[i]);
      std::optional<size_t> start;
      for (const ValueId input : node.inputs) {
        if (!start && (moves || out_of_range)) start = start_of(start_of, input);
      }
      if (start)
        sensitivities[*start] =
            std::min(kWorstSensitivity, sensitivities[*start] + std::exchange(sensitivities[i], 0));
      if (start || out_of_range) starts[ids_[i]] = start.value_or(i);
    }
  }

  // An If's or a Loop's result is its bodies', and a Loop's body starts from its operands.
  // A container is its operands too.
  void note_passing(const ir::Node& node) {
    if (node.bodies.empty() && ops::definition(node.op).role == ops::Role::kControl) {
      for (const ValueId input : node.inputs) passed_on_.emplace(node.output(), input);
    }
    const size_t first = node.op == ir::Op::Loop ? 1 : 0;
    for (const ir::Graph& body : node.bodies) {
      for (size_t i = 0; i < node.outputs.size(); ++i)
        passed_on_.emplace(node.outputs[i], body.outputs[first + i]);
      for (size_t i = 2; i < body.inputs.size(); ++i)
        passed_on_.emplace(body.inputs[i], node.inputs[i]);
    }
  }

  // Says so where a node's error includes that of nodes which the narrowed model does not name.
  std::string scope_of(const ir::Node& node) const {
    const bool covers_more = std::ranges::any_of(node.inputs, [this](ValueId input) {
      return !counterparts_.contains(input) && input != ir::kAbsent && positions_[input] != kNoNode;
    });
    return covers_more
               ? "; this covers nodes before it that the narrowed model has fused or renamed"
               : "";
  }

  const ir::Module& original_;
  std::map<ValueId, Counterpart> counterparts_;
  TracedModules modules_;
  Objective objective_;
  int probes_;
  ThreadPool& pool_;
  std::vector<NodeError> nodes_;
  // The first result of each of nodes_, and for each value its position there.
  ir::ValueIds ids_;
  std::vector<size_t> positions_;
  // For a value that only passes others on, those others.
  std::multimap<ValueId, ValueId> passed_on_;
};

}  // namespace

std::vector<NodeFinding> attribute_error(const ir::Module& original, const ir::Module& narrowed,
                                         const Calibration& ranges,
                                         std::span<const TracedSample> samples,
                                         const runtime::Links& links, const Loss& loss,
                                         const LossSums& all, ThreadPool& pool,
                                         const Progress& progress) {
  Attribution attribution(original, narrowed, samples, loss, all, pool);
  attribution.weigh_build_up(samples, narrowed, links);
  for (size_t done = 0; done < samples.size(); ++done) {
    attribution.examine(ranges, samples[done],
                        [&] { progress("tracing the error", done, samples.size()); });
  }
  return attribution.findings(ranges);
}

}  // namespace narrowcast::analysis
