#include "progress_line.h"

#include <unistd.h>

#include <cmath>
#include <iostream>

namespace narrowcast::cli {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::string_view kEraseLine = "\r\033[K";

// No finer than the estimate is.
std::string time_left(double seconds) {
  if (seconds > 90) return "about " + std::to_string(std::lround(seconds / 60)) + " min left";
  return "about " + std::to_string(5 * std::max(std::lround(seconds / 5), 1L)) + " s left";
}

}  // namespace

ProgressLine::ProgressLine() : terminal_(isatty(STDERR_FILENO) != 0), due_(Clock::now() + 300ms) {}

ProgressLine::~ProgressLine() {
  if (terminal_ && shown_) std::cerr << kEraseLine;
}

void ProgressLine::operator()(std::string_view stage, size_t done, size_t total) {
  if (total != total_ || done < done_) start_ = Clock::now();
  done_ = done;
  total_ = total;
  if (Clock::now() < due_) return;
  due_ = Clock::now() + (terminal_ ? 100ms : 3000ms);
  shown_ = true;
  std::string line(stage);
  if (total > 0) line += ": " + std::to_string(100 * done / total) + "%";
  const double elapsed = std::chrono::duration<double>(Clock::now() - start_).count();
  if (done > 0 && done < total && elapsed > 1)
    line +=
        ", " + time_left(elapsed * static_cast<double>(total - done) / static_cast<double>(done));
  std::cerr << (terminal_ ? std::string(kEraseLine) + line : line + "\n");
}

}  // namespace narrowcast::cli
