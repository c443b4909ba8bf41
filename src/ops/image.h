#pragma once

#include "ops/query.h"
#include "ops/window.h"

namespace narrowcast::ops {

/// The window whose patches a Col2Im adds into an image. Its two shape operands must be known.
Window col2im_window(const Query& query);

}  // namespace narrowcast::ops
