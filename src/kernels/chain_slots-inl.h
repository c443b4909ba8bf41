// Reads the fp32 operands of a chain's steps.
#if defined(NARROWCAST_CHAIN_SLOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_CHAIN_SLOTS_INL_H
#undef NARROWCAST_CHAIN_SLOTS_INL_H
#else
#define NARROWCAST_CHAIN_SLOTS_INL_H
#endif

#include "kernels/chain_steps.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

static_assert(kLanes <= kMostLanes);

/// A slot's fp32, held apart from it so that no store can be taken to change them.
struct FloatSlot {
  explicit FloatSlot(const Slot& slot)
      : data(static_cast<const float*>(slot.data)), step(slot.step) {}
  template <class Count>
  HWY_INLINE VF at(int64_t i, Count lanes) const {
    return load(data + (i * step), lanes);
  }

  const float* data;
  int64_t step;
};

/// One whose step is zero, which stays in a register.
struct UniformSlot {
  HWY_INLINE VF at(int64_t, auto) const { return value; }

  VF value;
};

/// Calls `run` with two slots, such as a scale and a zero point, which are usually uniform.
template <class Run>
HWY_INLINE void with_parameters(const Slot* slots, const Run& run) {
  const FloatSlot first(slots[0]);
  const FloatSlot second(slots[1]);
  if (first.step != 0 || second.step != 0) return run(first, second);
  run(UniformSlot{first.at(0, Whole{})}, UniformSlot{second.at(0, Whole{})});
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
