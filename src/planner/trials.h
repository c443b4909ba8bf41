#pragma once

#include <string_view>

#include "analysis/error_meter.h"
#include "narrowcast/progress.h"
#include "narrowcast/samples.h"
#include "runtime/program.h"

namespace narrowcast::planner {

/// The samples of a conversion, split into those that a plan may be fitted to and those that are
/// held out, with the original's reference results for all.
class Trials {
 public:
  using Subset = std::vector<size_t>;

  Trials(const ir::Module& original, const Samples& samples, ThreadPool& pool,
         const Progress& progress);

  const Subset& fitting() const { return fitting_; }
  /// Every fourth sample. With only one there is nothing to hold out, and this is that one.
  const Subset& held_out() const { return held_out_; }

  /// Reports progress if there is a `stage`.
  analysis::ModelError measure(const runtime::Program& program, const Subset& subset,
                               std::string_view stage = {},
                               runtime::Observer* observer = nullptr) const;

  /// The fitting samples on which `program` does worst, up to `count`.
  Subset hardest(const runtime::Program& program, size_t count) const;

 private:
  std::vector<Tensor> run(const runtime::Program& program, size_t sample,
                          runtime::Observer* observer = nullptr) const;

  const Samples& samples_;
  ThreadPool& pool_;
  const Progress& progress_;
  Subset fitting_;
  Subset held_out_;
  std::vector<std::vector<Tensor>> references_;
};

}  // namespace narrowcast::planner
