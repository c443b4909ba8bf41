#pragma once

#include "narrowcast/verify.h"
#include "runtime/backend.h"

namespace narrowcast {

/// The back end on which models are measured and timed: `judging.engine`, or else the CPU's.
std::shared_ptr<const runtime::Backend> backend_of(const Judging& judging);

}  // namespace narrowcast
