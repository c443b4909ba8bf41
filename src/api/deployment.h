#pragma once

#include "narrowcast/convert.h"
#include "search/sample_split.h"
#include "search/target.h"

// What a conversion does for the engine that its result will run in.
namespace narrowcast {

/// Fails if the target has no such format, or is measured in an engine that `judging` lacks.
void check_target(const Request& request, const Judging& judging);

/// `model`, with the samples' shapes if the target needs fixed ones.
Model shaped_for(TargetId target, const Model& model, const Samples& samples, ThreadPool& pool);

/// Whether the original's own `error` in one of an engine's settings leaves too little of `budget`.
/// If so, that setting is given up for the `last`, with a warning.
bool gives_up(const Engine& engine, double error, double budget, const Engine& last,
              std::vector<std::string>& warnings);

/// Judging::engines, less those that are given up, for each of which there is a warning. Fails if
/// the last cannot run the original.
std::vector<search::OtherEngine> usable_engines(const Judging& judging, const ir::Module& original,
                                                double budget, const search::SampleSplit& split,
                                                std::vector<std::string>& warnings);

/// narrowcast, or the first of `engines` if it is real, on this processor.
Conversion::Machine timing_machine(std::span<const search::OtherEngine> engines, int threads);

}  // namespace narrowcast
