#include "progress_line.h"

#include <unistd.h>

#include <iostream>

namespace narrowcast::cli {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::string_view kEraseLine = "\r\033[K";

}  // namespace

ProgressLine::ProgressLine() : terminal_(isatty(STDERR_FILENO) != 0), due_(Clock::now() + 300ms) {}

ProgressLine::~ProgressLine() {
  if (terminal_ && shown_) std::cerr << kEraseLine;
}

void ProgressLine::operator()(std::string_view stage, size_t done, size_t total) {
  if (Clock::now() < due_) return;
  due_ = Clock::now() + (terminal_ ? 100ms : 3000ms);
  shown_ = true;
  std::string line(stage);
  if (total > 0) line += ": " + std::to_string(done) + " of " + std::to_string(total);
  std::cerr << (terminal_ ? std::string(kEraseLine) + line : line + "\n");
}

}  // namespace narrowcast::cli
