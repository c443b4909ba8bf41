#pragma once

#include "narrowcast/progress.h"
#include "narrowcast/samples.h"
#include "runtime/program.h"
#include "samples/tensor_file.h"

namespace narrowcast::search {

/// The original model's FP64 results for every sample, computed once and kept on disk.
class ReferenceCache {
 public:
  /// `observer` watches the runs of the samples `observed`, which are in ascending order. Fails if
  /// a sample makes an output all NaN.
  ReferenceCache(const ir::Module& original, const Samples& samples, const runtime::Links& links,
                 ThreadPool& pool, const Progress& progress, runtime::Observer& observer,
                 std::span<const size_t> observed);

  std::vector<Tensor> operator[](size_t sample) const { return results_[sample]; }

 private:
  TensorFile results_;
};

}  // namespace narrowcast::search
