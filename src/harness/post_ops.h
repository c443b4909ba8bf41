#pragma once

#include <functional>

#include "harness/trial.h"

namespace narrowcast::harness {

/// The value of --attr-post-ops, such as "sum+linear:2:1+add:f32:per_oc".
class PostOps {
 public:
  explicit PostOps(std::string_view text);

  bool empty() const { return steps_.empty(); }

  /// Applies them in fp32 to `value`, whose shape is known and which will be stored as `dtype`.
  /// They widen the trial's tolerance as they do in benchdnn.
  Term apply(TrialBuilder& trial, Term value, DType dtype) const;

 private:
  std::vector<std::function<Term(TrialBuilder&, Term, DType)>> steps_;
};

}  // namespace narrowcast::harness
