#pragma once

#include "integer/network.h"

namespace narrowcast::integer {

/// The layers of a `simplified` module. Fails, and names the node, if one has no integer form.
Network lower(const ir::Module& module);

}  // namespace narrowcast::integer
