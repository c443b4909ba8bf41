#include "api/steps.h"

#include <fmt/format.h>

#include <cmath>
#include <set>

namespace narrowcast {
namespace {

class StepCounter {
 public:
  StepCounter(Progress progress, std::span<const Step> steps)
      : progress_(std::move(progress)), steps_(steps) {}

  void operator()(std::string_view stage, size_t done, size_t total) {
    constexpr size_t kWhole = 1000;
    if (stage != last_stage_ || done < last_done_ || total == 0) begin_round(stage);
    last_done_ = done;
    const double rounds = rounds_ + (total > 0 ? static_cast<double>(done) / total : 0);
    const Step& step = steps_[step_];
    // Where the number of rounds is open, the step's end is only approached.
    const double within =
        step.rounds == 1 ? std::min(rounds, 1.0) : -std::expm1(-2 * rounds / step.rounds);
    double share = step.share * within;
    for (const Step& earlier : steps_.first(step_)) share += earlier.share;
    share_ = std::max(share_, share);
    progress_(fmt::format("step {} of {}, {}", step_ + 1, steps_.size(), stage),
              static_cast<size_t>(share_ * kWhole), kWhole);
  }

 private:
  void begin_round(std::string_view stage) {
    rounds_ += last_stage_.empty() ? 0 : 1;
    last_stage_ = stage;
    for (size_t next = step_ + 1; next < steps_.size(); ++next) {
      const Step& step = steps_[next];
      if (step.first_stage != stage || (!step.after.empty() && !seen_.contains(step.after)))
        continue;
      step_ = next;
      rounds_ = 0;
      break;
    }
    seen_.emplace(stage);
  }

  Progress progress_;
  std::span<const Step> steps_;
  size_t step_ = 0;
  double rounds_ = 0;
  double share_ = 0;
  std::string last_stage_;
  size_t last_done_ = 0;
  std::set<std::string, std::less<>> seen_;
};

}  // namespace

Progress in_steps(Progress progress, std::span<const Step> steps) {
  return [counter = std::make_shared<StepCounter>(std::move(progress), steps)](
             std::string_view stage, size_t done, size_t total) { (*counter)(stage, done, total); };
}

}  // namespace narrowcast
