#include "narrowcast/interruption.h"

#include <ctime>
#include <utility>

namespace narrowcast {
namespace {

thread_local Interruption* innermost = nullptr;

// Good to a few milliseconds, and much cheaper to read than std::chrono's clocks.
std::chrono::nanoseconds coarse_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace

Interruption::Interruption(std::function<void()> poll, std::chrono::milliseconds interval)
    : poll_(std::move(poll)),
      interval_(interval),
      due_(coarse_now() + interval),
      outer_(std::exchange(innermost, this)) {}

Interruption::~Interruption() { innermost = outer_; }

void Interruption::check() {
  Interruption* const self = innermost;
  if (self == nullptr || coarse_now() < self->due_) return;
  self->due_ = coarse_now() + self->interval_;
  self->poll_();
}

}  // namespace narrowcast
