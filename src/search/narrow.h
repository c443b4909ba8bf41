#pragma once

#include <variant>

#include "narrowcast/conversion.h"
#include "search/sample_split.h"
#include "search/target.h"
#include "search/trade_offs.h"

namespace narrowcast::search {

/// A model that met its budget on the held-out samples.
struct Narrowed {
  /// Read back from its file, so that what was measured is what gets written.
  ir::Module module;
  int64_t bytes = 0;
  ModeErrors errors;
  double margin = 1;
  /// If it was the margin that kept nodes wide: what it would be with kMoreSamples times as many.
  std::optional<double> margin_with_more;
  Narrowing narrowing;
};

/// A module's errors on the held-out samples.
ModeErrors measure_held_out(const ir::Module& module, const SampleSplit& split,
                            const Target& target);

/// Adds its error on them in the target's other engines.
void measure_in_engines(const ir::Module& module, const SampleSplit& split, const Target& target,
                        ModeErrors& errors);

/// For a large fp32 model, whose own error is tiny and takes long to measure: the same, but on
/// one sample. Nothing for another model, or if that comes anywhere near `budget`.
std::optional<ModeErrors> spot_check(const ir::Module& original, double budget,
                                     const SampleSplit& split, const Target& target);

/// Calibrates and repairs `original`, and narrows as much of it as `budget` allows. If that is none
/// of it, returns the reason. Either way it fills in `curve`, if that is given.
std::variant<Narrowed, std::string> narrow(const ir::Module& original, const Request& request,
                                           double budget, const SampleSplit& split,
                                           const Target& target, TradeOffCurve* curve = nullptr);

/// For an fp16 model that misses its own budget: a repaired one that meets it, if there is one.
std::optional<Narrowed> mend(ir::Module module, const Request& request, double budget,
                             const SampleSplit& split, const Target& target);

/// `original` with every node narrowed that can be, with no repair and no thought for the error.
ir::Module narrow_naively(const ir::Module& original, const SampleSplit& split,
                          const Target& target);

}  // namespace narrowcast::search
