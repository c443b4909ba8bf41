#pragma once

#include <hwy/detect_targets.h>
#include <hwy/targets.h>

namespace narrowcast::kernels {

/// Highway keeps one for the whole process. This is the calling thread's.
const hwy::ChosenTarget& chosen_target();

}  // namespace narrowcast::kernels

/// The version of a function, exported with HWY_EXPORT, for this thread's instruction set.
#if HWY_IDE || (HWY_TARGETS & (HWY_TARGETS - 1)) == 0
#define NARROWCAST_DISPATCH(function) (HWY_DYNAMIC_POINTER(function))
#else
#define NARROWCAST_DISPATCH(function) \
  (HWY_DISPATCH_TABLE(function)[::narrowcast::kernels::chosen_target().GetIndex()])
#endif
