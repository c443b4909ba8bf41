#include "analysis/blame.h"

#include <cmath>
#include <numeric>

#include "analysis/attribution.h"
#include "analysis/diagnosis.h"
#include "analysis/loss.h"
#include "narrowcast/error.h"
#include "ops/registry.h"
#include "reference/reference.h"

namespace narrowcast::analysis {
namespace {

using ir::ValueId;

// Backward passes in all. The estimate of a node's harm then scatters by about a third.
constexpr int kProbes = 20;
// A node is diagnosed if it has this share of one sample's harm.
constexpr double kNotable = 0.002;

class Inquiry {
 public:
  Inquiry(const ir::Module& original, const ir::Module& narrowed,
          std::span<const Evidence> evidence, ThreadPool& pool)
      : original_(original),
        pairing_(pair_by_name(original, narrowed)),
        counterparts_(find_counterparts(narrowed, pairing_)),
        precise_(reference::compile_precise(original)),
        strict_(reference::compile_strict(narrowed, Rounding::kEveryNodeHeldWide)),
        probes_(std::max(2, kProbes / static_cast<int>(evidence.size()))),
        pool_(pool) {
    ir::for_each_node(original.graph, [&](const ir::Node& node) {
      const ValueId id = key_of(node);
      note_passing(node);
      if (!is_float(original.dtype(id))) return;
      suspects_.push_back({&node});
      ids_.push_back(id);
    });
    for (const Evidence& sample : evidence) sizes_.merge(loss_->sizes(sample.reference));
    weights_.assign(sizes_.outputs.size(), 1);
  }

  // A sample is traced alone, so an output whose error builds up over a stream must weigh more.
  void weigh_build_up(std::span<const Evidence> evidence, const ir::Module& narrowed) {
    std::vector<double> in_stream(weights_.size());
    std::vector<double> alone(weights_.size());
    for (const Evidence& sample : evidence) {
      if (sample.stream_errors.empty()) return;
      const std::vector<Tensor> results = strict_->run(sample.narrowed_inputs, pool_);
      for (size_t i = 0; i < weights_.size(); ++i) {
        const auto port =
            std::ranges::find(narrowed.outputs, original_.outputs[i].name, &Port::name);
        ErrorMeter meter;
        meter.add(results[port - narrowed.outputs.begin()], sample.reference[i]);
        alone[i] += meter.error();
        in_stream[i] += sample.stream_errors[i];
      }
    }
    for (size_t i = 0; i < weights_.size(); ++i) {
      if (alone[i] > 0 && in_stream[i] > alone[i]) weights_[i] *= in_stream[i] / alone[i];
    }
  }

  void examine(const Calibration& ranges, const Evidence& sample, FunctionRef<void()> tick) {
    Trace trace(*precise_, original_.values.size(), sample.original_inputs, pool_);
    note_errors(trace, trace.run(*strict_, pairing_, sample.narrowed_inputs, false));
    const Values isolated = trace.run(*strict_, pairing_, sample.narrowed_inputs, true);
    const auto seeds = [&] {
      std::vector<Tensor> probes = loss_->probe(trace.outputs(), sizes_, random_);
      for (size_t i = 0; i < probes.size(); ++i) {
        for (double& x : std::span(probes[i].mutable_data<double>(), probes[i].size()))
          x *= weights_[i];
      }
      return probes;
    };
    const std::vector<double> by_id = trace.estimate({&isolated, 1}, seeds, probes_)[0];
    std::vector<double> estimates(ids_.size());
    std::ranges::transform(ids_, estimates.begin(), [&](ValueId id) { return by_id[id]; });

    const auto replay = [&](size_t first, size_t count) {
      tick();
      return harm_of(trace, isolated, std::span(ids_).subspan(first, count));
    };
    std::vector<double> harms = estimates;
    const double whole = replay(0, ids_.size());
    check_estimates(harms, std::min(0.01 * whole, 1e-4), replay);
    confirm_worst(harms, replay);
    const Diagnosis diagnosis(original_, trace, isolated, ranges);
    blame_the_start(harms, diagnosis);

    const double total = std::reduce(harms.begin(), harms.end());
    for (size_t i = 0; i < harms.size(); ++i) {
      Suspect& suspect = suspects_[i];
      suspect.harm += harms[i];
      if (harms[i] <= std::max(suspect.diagnosed_harm, kNotable * total)) continue;
      suspect.diagnosed_harm = harms[i];
      suspect.cause =
          diagnosis.cause_of(*suspect.node, counterpart(ids_[i]), harms[i] > 4 * estimates[i]);
      suspect.cause.second += scope_of(*suspect.node);
    }
  }

  std::vector<NodeFinding> findings(const Calibration& ranges) {
    double total = 0;
    for (const Suspect& suspect : suspects_) total += suspect.harm;
    std::vector<NodeFinding> findings;
    for (const Suspect& suspect : suspects_) {
      const ValueId id = key_of(*suspect.node);
      findings.push_back(
          {.tensor = original_.values[id].name,
           .name = suspect.node->name,
           .op = std::string(name_of(suspect.node->op)),
           .format = counterpart(id).format,
           .largest = ranges[id].peak(),
           .smallest = ranges[id].smallest,
           .error = suspect.compared ? std::optional(suspect.error.error()) : std::nullopt,
           .share = total > 0 ? suspect.harm / total : 0,
           .cause = suspect.cause.first,
           .detail = suspect.cause.second});
    }
    return findings;
  }

 private:
  struct Suspect {
    const ir::Node* node;
    ErrorMeter error;
    bool compared = false;
    double harm = 0;
    double diagnosed_harm = 0;
    std::pair<Cause, std::string> cause{Cause::kRounding, ""};
  };

  Counterpart counterpart(ValueId id) const {
    const auto found = counterparts_.find(id);
    return found == counterparts_.end() ? Counterpart{} : found->second;
  }

  void note_errors(const Trace& trace, const Values& got) {
    for (Suspect& suspect : suspects_) {
      const auto own = got.find(key_of(*suspect.node));
      const auto reference = trace.values().find(key_of(*suspect.node));
      if (own == got.end() || reference == trace.values().end()) continue;
      for (size_t i = 0; i < std::min(own->second.size(), reference->second.size()); ++i) {
        suspect.error.add(own->second[i], reference->second[i]);
      }
      suspect.compared = true;
    }
  }

  double harm_of(const Trace& trace, const Values& isolated, std::span<const ValueId> ids) const {
    std::vector<double> by_output;
    try {
      by_output =
          loss_->surrogates(loss_->measure(trace.replay(isolated, ids), trace.outputs()), sizes_);
    } catch (const Error&) {
      return kWorstHarm;
    }
    double harm = 0;
    for (size_t i = 0; i < weights_.size(); ++i) {
      harm += by_output[i] * weights_[i] * weights_[i];
    }
    return std::min(harm, kWorstHarm);
  }

  // First order can also overstate, so the nodes that will be named first are replayed alone.
  static void confirm_worst(std::vector<double>& harms,
                            FunctionRef<double(size_t, size_t)> replay) {
    constexpr int kMostReplays = 4;
    std::vector<double> unconfirmed = harms;
    for (int count = 0; count < kMostReplays && !harms.empty(); ++count) {
      const size_t worst = std::ranges::max_element(unconfirmed) - unconfirmed.begin();
      if (unconfirmed[worst] <= 0) return;
      unconfirmed[worst] = 0;
      harms[worst] = replay(worst, 1);
    }
  }

  // A value that is out of range because its operand was is not where the damage starts.
  void blame_the_start(std::vector<double>& harms, const Diagnosis& diagnosis) const {
    std::map<ValueId, size_t> starts;
    const auto start_of = [&](auto& self, ValueId id) -> std::optional<size_t> {
      if (const auto found = starts.find(id); found != starts.end()) return found->second;
      for (auto [at, end] = passed_on_.equal_range(id); at != end; ++at) {
        if (const auto start = self(self, at->second)) return start;
      }
      return std::nullopt;
    };
    for (size_t i = 0; i < harms.size(); ++i) {
      const ir::Node& node = *suspects_[i].node;
      const bool moves = ops::definition(node.op).role == ops::Role::kMovement;
      const bool out_of_range = diagnosis.is_out_of_range(ids_[i]);
      std::optional<size_t> start;
      for (const ValueId input : node.inputs) {
        if (!start && (moves || out_of_range)) start = start_of(start_of, input);
      }
      if (start) harms[*start] = std::min(kWorstHarm, harms[*start] + std::exchange(harms[i], 0));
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
      return !counterparts_.contains(input) && std::ranges::count(ids_, input) > 0;
    });
    return covers_more
               ? "; this covers nodes before it that the narrowed model has fused or renamed"
               : "";
  }

  const ir::Module& original_;
  Pairing pairing_;
  std::map<ValueId, Counterpart> counterparts_;
  std::unique_ptr<runtime::Program> precise_;
  std::unique_ptr<runtime::Program> strict_;
  int probes_;
  ThreadPool& pool_;
  std::vector<Suspect> suspects_;
  ir::ValueIds ids_;
  std::multimap<ValueId, ValueId> passed_on_;
  std::vector<double> weights_;
  std::shared_ptr<const Loss> loss_ = Loss::of({});
  LossSums sizes_;
  Random random_;
};

}  // namespace

std::vector<NodeFinding> blame(const ir::Module& original, const ir::Module& narrowed,
                               const Calibration& ranges, std::span<const Evidence> evidence,
                               ThreadPool& pool, const Progress& progress) {
  Inquiry inquiry(original, narrowed, evidence, pool);
  inquiry.weigh_build_up(evidence, narrowed);
  for (size_t done = 0; done < evidence.size(); ++done) {
    inquiry.examine(ranges, evidence[done],
                    [&] { progress("tracing the error", done, evidence.size()); });
  }
  return inquiry.findings(ranges);
}

}  // namespace narrowcast::analysis
