#pragma once

#include "ir/module.h"

namespace narrowcast::targets {

/// `module` as a device computes it that has no wider float than fp16. Products of codes stay
/// exact.
ir::Module as_on_fp16_device(ir::Module module);

}  // namespace narrowcast::targets
