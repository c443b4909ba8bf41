#pragma once

#include "ir/module.h"

namespace narrowcast::integer {

/// The same model in the operators that `lower` reads, with its weights as float constants. Its
/// shapes must be fixed. Values keep their ids.
ir::Module simplified(ir::Module module);

}  // namespace narrowcast::integer
