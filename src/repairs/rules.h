#pragma once

#include "repairs/patterns.h"

// docs/repairs.md gives each rule's pattern, hazard and result.
namespace narrowcast::repairs {

/// Adds a range-safe form of the pattern that ends at `node`, and returns its result. Adds and
/// returns nothing unless `ranges` show a hazard that this form cures.
using Rule = Term (*)(Rewriter& rw, const Ranges& ranges, const Node& node);

// exponentials.cc
Term use_softplus(Rewriter& rw, const Ranges& ranges, const Node& node);
Term use_softmax(Rewriter& rw, const Ranges& ranges, const Node& node);
Term use_log_softmax(Rewriter& rw, const Ranges& ranges, const Node& node);
Term use_log_sum_exp(Rewriter& rw, const Ranges& ranges, const Node& node);

// gelu.cc
Term clip_cubic_under_tanh(Rewriter& rw, const Ranges& ranges, const Node& node);

// gains.cc
Term average_before_scaling(Rewriter& rw, const Ranges& ranges, const Node& node);
Term scale_before_product(Rewriter& rw, const Ranges& ranges, const Node& node);
Term shrink_weights(Rewriter& rw, const Ranges& ranges, const Node& node);
Term postpone_gain(Rewriter& rw, const Ranges& ranges, const Node& node);
Term cancel_gains(Rewriter& rw, const Ranges& ranges, const Node& node);

// masks.cc
Term shrink_selected_mask(Rewriter& rw, const Ranges& ranges, const Node& node);
Term shrink_added_mask(Rewriter& rw, const Ranges& ranges, const Node& node);

// norms.cc
Term use_layer_norm(Rewriter& rw, const Ranges& ranges, const Node& node);
Term use_l2_norm(Rewriter& rw, const Ranges& ranges, const Node& node);
Term use_guarded_l2_norm(Rewriter& rw, const Ranges& ranges, const Node& node);

// squares.cc
Term scale_before_squaring(Rewriter& rw, const Ranges& ranges, const Node& node);
Term rescale_under_root(Rewriter& rw, const Ranges& ranges, const Node& node);
Term rescale_squares(Rewriter& rw, const Ranges& ranges, const Node& node);

}  // namespace narrowcast::repairs
