#include "reference/lazy_steps.h"

#include <algorithm>
#include <utility>

#include "narrowcast/interruption.h"

namespace narrowcast::reference {

LazySteps::Index LazySteps::add_step(std::vector<Index> needs) {
  steps_.push_back({std::move(needs)});
  return static_cast<Index>(steps_.size() - 1);
}

std::vector<LazySteps::Index> LazySteps::find_missing(Index target) {
  std::vector<Index> missing{target};
  steps_[target].reads_left = 1;
  for (size_t next = 0; next < missing.size(); ++next) {
    for (const Index need : needs(missing[next])) {
      if (held(need).empty() && steps_[need].reads_left++ == 0) missing.push_back(need);
    }
  }
  std::ranges::sort(missing);
  return missing;
}

Tensor LazySteps::evaluate(Index step, size_t result) {
  if (!held(step).empty()) return held(step)[result];
  const std::vector<Index> missing = find_missing(step);
  const auto finish_reading = [this](Index read) {
    if (steps_[read].reads_left == 0) return;
    if (--steps_[read].reads_left == 0) drop(read);
  };
  try {
    for (const Index index : missing) {
      Interruption::check();
      steps_[index].results = compute(index);
      std::ranges::for_each(needs(index), finish_reading);
      if (keep(index, steps_[index].results)) steps_[index].reads_left = 0;
    }
  } catch (...) {
    for (const Index index : missing) {
      if (std::exchange(steps_[index].reads_left, 0) > 0) drop(index);
    }
    throw;
  }
  Tensor wanted = held(step)[result];
  finish_reading(step);
  return wanted;
}

}  // namespace narrowcast::reference
