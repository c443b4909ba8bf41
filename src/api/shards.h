#pragma once

#include <map>

#include "analysis/calibration.h"
#include "analysis/loss.h"
#include "analysis/narrow_share.h"
#include "analysis/output_details.h"
#include "narrowcast/shards.h"

namespace narrowcast {

struct Tally::State {
  struct Mode {
    analysis::LossSums error;
    std::vector<analysis::DetailMeter> details;

    auto fields() { return std::tie(error, details); }
  };

  Mode strict;
  Mode fast;
  /// One for each of Judging::engines.
  std::vector<Mode> engines;
  size_t samples = 0;
  analysis::NarrowShare::Counts work;
  /// The same for the first sample, on the model's expansions. Empty if it has none.
  analysis::NarrowShare::Counts expanded_work;
  /// About the samples.
  std::vector<std::string> warnings;

  auto fields() { return std::tie(strict, fast, engines, samples, work, expanded_work, warnings); }
};

struct Ranges::State {
  /// Of the values that samples have reached.
  std::map<std::string, analysis::Statistics> by_name;
  size_t samples = 0;

  auto fields() { return std::tie(by_name, samples); }
};

/// For each of `module`'s values, by id, what `source` has seen of it.
std::vector<analysis::Statistics> ranges_from(const std::function<Ranges(const Model&)>& source,
                                              ir::Module module);

}  // namespace narrowcast
