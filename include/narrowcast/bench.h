#pragma once

#include "narrowcast/findings.h"
#include "narrowcast/model.h"
#include "narrowcast/samples.h"

namespace narrowcast {

struct BenchOptions {
  int threads = 0;
  double seconds = 2;
  bool profile = false;
};

struct Benchmark {
  /// With the shapes that were timed.
  std::vector<Port> inputs;
  std::string instruction_set;
  int threads = 0;
  size_t runs = 0;
  double compile_seconds = 0;
  double median_seconds = 0;
  double fastest_seconds = 0;
  /// Nine runs in ten took no longer.
  double slow_seconds = 0;
  /// Mean times for one run, longest first. Empty unless asked for.
  std::vector<NodeTime> profile;

  /// The nodes' least times, over the time of a run.
  double share_of_limit() const;
};

/// Times fast mode on the first sample.
Benchmark bench(const Model& model, const Samples& samples, const BenchOptions& options = {});

/// One made-up sample, which is good for timing and for nothing else. A dynamic dimension takes its
/// size from `sizes` by name, and is otherwise 1 if it is the first and 128 if not.
Samples timing_sample(const Model& model, const std::map<std::string, int64_t>& sizes = {});

}  // namespace narrowcast
