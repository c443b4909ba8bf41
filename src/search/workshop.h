#pragma once

#include "runtime/backend.h"
#include "search/sample_split.h"
#include "search/sites.h"

namespace narrowcast::search {

/// A module that has been calibrated and surveyed, from which a narrowed one can be made for any
/// plan.
class Workshop {
 public:
  Workshop(ir::Module module, const Request& request, const SampleSplit& split,
           const runtime::Backend& backend);
  Workshop(const Workshop&) = delete;
  Workshop& operator=(const Workshop&) = delete;

  const ir::Module& module() const { return module_; }
  const SampleSplit& split() const { return split_; }
  const runtime::Backend& backend() const { return backend_; }
  const analysis::Calibration& calibration() const { return calibration_; }
  const analysis::Statistics& statistics(const ir::Node& node) const {
    return calibration_[analysis::key_of(node)];
  }
  /// Over all the samples that calibrated it.
  double multiply_adds() const { return multiply_adds_; }
  const analysis::ProductInputs& product_inputs();

  std::vector<Site>& sites() { return sites_; }

  ir::Module make(const Forms& forms) { return target_->apply(forms); }
  ir::Module make(const Plan& plan) { return make(forms_of(sites_, plan)); }

  /// Fast kernels with strict mode's rounding.
  std::unique_ptr<runtime::Program> stand_in(const Plan& plan);

  /// The stand-in's error on the fitting samples, which is measured once for each plan.
  Measurement measure(const Plan& plan);

 private:
  const ir::Module module_;
  const SampleSplit& split_;
  const runtime::Backend& backend_;
  analysis::Calibration calibration_;
  std::optional<analysis::ProductInputs> product_inputs_;
  std::unique_ptr<Target> target_;
  std::vector<Site> sites_;
  std::map<Forms, Measurement> measured_;
  double multiply_adds_ = 0;
};

}  // namespace narrowcast::search
