#pragma once

#include "integer/plan.h"
#include "tosa/scales.h"

namespace narrowcast::targets {

struct TosaGraph {
  std::string bytes;
  tosa::Scales scales;
};

/// `plan` in TOSA 1.0, with its loops unrolled, as NPUs run none. `names` are those of the model's
/// values, by id.
TosaGraph spell_in_tosa(const integer::Plan& plan, std::span<const std::string> names = {});

/// `plan` as our TOSA engine runs it from that file, with the model's own inputs and outputs.
ir::Module as_module(const integer::Plan& plan, std::span<const std::string> names = {});

}  // namespace narrowcast::targets
