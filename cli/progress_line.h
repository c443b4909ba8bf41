#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

#include "narrowcast/progress.h"

namespace narrowcast::cli {

/// Shows progress on standard error: on a terminal as one line that is rewritten and then erased,
/// and in a log as a line every few seconds. Quick work shows nothing.
class ProgressLine {
 public:
  ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  void operator()(std::string_view stage, size_t done, size_t total);

 private:
  bool terminal_;
  bool shown_ = false;
  std::chrono::steady_clock::time_point due_;
  /// When the present count began, and where it stands.
  std::chrono::steady_clock::time_point start_;
  size_t done_ = 0;
  size_t total_ = 0;
};

template <class Work>
auto with_progress(const Work& work) {
  ProgressLine line;
  return work(Progress(std::ref(line)));
}

}  // namespace narrowcast::cli
