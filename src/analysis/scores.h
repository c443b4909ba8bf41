#pragma once

#include "analysis/comparison.h"
#include "analysis/term.h"

// Rows of class scores, as row_length() finds them.
namespace narrowcast::analysis {

/// False for logits. An empty tensor or a scalar has no rows.
bool rows_are_probabilities(const Tensor& scores);

/// The share of rows that have their largest element in the same place.
double top1_agreement(const Tensor& got, const Tensor& reference);

/// The sum of the rows' KL divergences in nats, and their number. Scores are logits, unless the
/// reference's are probabilities. A row that has no distribution in the reference is left out.
Term kl_divergence(const Tensor& got, const Tensor& reference);

/// A random gradient whose covariance is half the Hessian of that sum.
std::vector<double> kl_probe(const Tensor& reference, Random& random);

}  // namespace narrowcast::analysis
