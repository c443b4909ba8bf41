#pragma once

#include <chrono>
#include <functional>

namespace narrowcast {

/// While one lives, whatever the library does on this thread calls `poll` about once per
/// `interval`, also inside a single run or an endless Loop. To end the work, `poll` throws anything
/// but an Error, which would be taken for a fault of the model. Sessions stay usable.
class Interruption {
 public:
  explicit Interruption(std::function<void()> poll,
                        std::chrono::milliseconds interval = std::chrono::milliseconds(50));
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();

  /// Polls this thread's innermost Interruption, if it has one that is due. It takes nanoseconds.
  static void check();

 private:
  std::function<void()> poll_;
  std::chrono::nanoseconds interval_;
  std::chrono::nanoseconds due_;
  Interruption* outer_;
};

}  // namespace narrowcast
