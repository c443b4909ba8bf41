#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace narrowcast {

/// What came of one problem.
struct KernelResult {
  enum class State : uint8_t {
    kPassed,
    /// It makes no sense, as a norm of integers does not.
    kSkipped,
    /// It passed, but with so many zeros that a wrong kernel might have too.
    kMistrusted,
    kUnimplemented,
    kInvalidArguments,
    kFailed,
    kListed,
  };

  struct Timing {
    /// Additions and multiplications.
    double operations = 0;
    double compile_seconds = 0;
    double least_seconds = 0;
    double mean_seconds = 0;
  };

  int64_t index = 0;
  State state = State::kListed;
  std::string reason;
  /// Elements that are off, and that were compared.
  int64_t errors = 0;
  int64_t total = 0;
  double seconds = 0;
  /// The arguments that run this problem alone.
  std::string arguments;
  /// The name in its descriptor, if it has one.
  std::string name;
  std::optional<Timing> timing;

  bool failed() const {
    return state == State::kFailed || state == State::kUnimplemented ||
           state == State::kInvalidArguments;
  }
};

/// Such as "PASSED".
std::string_view name_of(KernelResult::State state);

struct KernelCheck {
  std::string instruction_set;
  std::vector<KernelResult> results;

  int64_t count(KernelResult::State state) const;
  int64_t failures() const;
};

/// Checks, times or lists single kernels. `arguments` are benchdnn's, as docs/kernels.md describes;
/// with no problem among them, every kernel is checked. Nothing runs unless all are well formed.
KernelCheck check_kernels(
    std::span<const std::string> arguments, int threads = 0,
    const std::function<void(const KernelResult&, const KernelCheck&)>& on_result = {});

}  // namespace narrowcast
