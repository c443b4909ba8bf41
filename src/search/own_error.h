#pragma once

#include "search/sample_split.h"
#include "search/target.h"

// The error that an original has before anything is narrowed.
namespace narrowcast::search {

/// An activation near the middle between two codes gets another one in each arithmetic, and later
/// layers magnify that. So no engine runs such a model as the reference does.
bool quantizes_activations(const ir::Module& module);

/// An upper confidence bound on the error of `module` on new samples, in the worse mode.
double bound_own_error(const ir::Module& module, const SampleSplit& split, const Target& target);

/// Whether at least half of `error` is gone once the activations are given the reference's codes.
bool codes_explain(double error, const ir::Module& module, const SampleSplit& split);

/// The constant of an attention mask that absorbs the scores in fp32 but not in FP64, if it has
/// one.
std::optional<double> find_absorbing_mask(const ir::Module& module);

}  // namespace narrowcast::search
