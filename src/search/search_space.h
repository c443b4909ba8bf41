#pragma once

#include <cmath>

#include "quantize/quantizer.h"
#include "search/node_groups.h"
#include "search/normalize.h"
#include "search/sample_split.h"

namespace narrowcast::search {

/// A calibrated module with the candidates that a target offers for its nodes. It makes and
/// measures the narrowed module of any plan.
class SearchSpace {
 public:
  /// `target` and `split` must outlive it.
  SearchSpace(ir::Module module, const Target& target, const Request& request,
              const SampleSplit& split, SampleSplit::Values values = SampleSplit::Values::kChanged);
  SearchSpace(const SearchSpace&) = delete;
  SearchSpace& operator=(const SearchSpace&) = delete;

  /// As it was given, which is how a plan leaves the nodes that it does not narrow.
  const ir::Module& source() const { return source_; }
  /// The same, with its weights decoded.
  const ir::Module& module() const { return module_; }
  const Target& target() const { return target_; }
  const SampleSplit& split() const { return split_; }
  const analysis::Calibration& calibration() const { return calibration_; }
  const analysis::Statistics& statistics(const ir::Node& node) const {
    return calibration_[analysis::key_of(node)];
  }
  /// Over all the samples that calibrated it.
  double multiply_adds() const { return calibration_.total_multiply_adds(); }
  const analysis::ProductInputs& product_inputs();
  std::vector<NodeGroup>& groups() { return groups_; }
  /// Whether even the widest plan narrows something, as for a target without fp32.
  bool is_always_narrow() const;

  /// With those of the nodes that follow their neighbours.
  Assignments completed(Assignments assignments) const;
  /// With the internal Quantize and Dequantize. Values keep their ids.
  ir::Module quantized(Assignments assignments);
  /// The same, as the target spells it, which may take many times as many nodes.
  ir::Module make(Assignments assignments) {
    return target_.spell(quantized(std::move(assignments)));
  }
  ir::Module make(const Plan& plan) { return make(assignments_of(groups_, plan)); }
  /// The back end's quick simulation of strict mode.
  std::unique_ptr<runtime::Program> simulation(const Plan& plan);
  /// The error on the fitting samples: the largest of the simulation's and the other engines'. It
  /// is measured once for each plan, which may end early if it is far above a `budget`.
  Measurement measure(const Plan& plan, double budget = INFINITY);

 private:
  const ir::Module source_;
  const Decoded decoded_;
  const ir::Module& module_;
  const Target& target_;
  const SampleSplit& split_;
  /// What the samples made of each value, which sets fixed ranges; and the same with any room that
  /// fp16 must leave for larger inputs.
  analysis::Calibration seen_;
  analysis::Calibration calibration_;
  std::optional<analysis::ProductInputs> product_inputs_;
  quantize::Quantizer quantizer_;
  std::vector<NodeGroup> groups_;
  /// By each group's recipe, as the candidates may be put in another order.
  std::map<std::vector<Recipe>, Measurement> measured_;
};

}  // namespace narrowcast::search
