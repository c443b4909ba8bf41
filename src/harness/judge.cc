#include "harness/judge.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "analysis/timing.h"
#include "formats/elements.h"
#include "reference/reference.h"

namespace narrowcast::harness {
namespace {

using State = KernelResult::State;

double epsilon_of(DType dtype) {
  return dtype == DType::kF32 ? 0x1p-23 : dtype == DType::kF16 ? 0x1p-10 : 0x1p-7;
}

// benchdnn's comparison of one output with its exact values.
class Comparison {
 public:
  Comparison(const Tensor& got, const Tensor& exact, const Tolerance& tolerance)
      : dtype_(got.dtype()),
        got_(got.to_vector<double>()),
        exact_(exact.to_vector<double>()),
        rounded_(exact.contiguous(dtype_).to_vector<double>()),
        tolerance_(tolerance) {
    for (const double value : exact_) {
      if (std::isfinite(value))
        tolerance_.absolute = std::max(tolerance_.absolute, tolerance.of_peak * std::abs(value));
    }
  }

  void add_to(KernelResult& result) const {
    result.total += std::ssize(got_);
    for (size_t i = 0; i < got_.size(); ++i) {
      if (is_float(dtype_) ? float_passes(got_[i], rounded_[i])
                           : integer_passes(got_[i], exact_[i]))
        continue;
      if (result.errors++ == 0)
        result.reason = fmt::format("element {} is {:.9g}, expected {:.9g}", i, got_[i], exact_[i]);
    }
  }

  int64_t zeros() const { return std::ranges::count(got_, 0.0); }

 private:
  bool float_passes(double got, double expected) const {
    if (!std::isfinite(expected))
      return got == expected || (std::isnan(got) && std::isnan(expected));
    const double error = std::abs(got - expected);
    const double relative = std::max(tolerance_.epsilons * epsilon_of(dtype_), tolerance_.relative);
    return error <= tolerance_.absolute ||
           error <= relative * (std::abs(expected) > 1e-5 ? std::abs(expected) : 1);
  }

  // An integer passes if some real value within the tolerance rounds to it.
  bool integer_passes(double got, double exact) const {
    if (std::isnan(exact)) return true;  // No integer is the right one.
    const double slack =
        std::isfinite(exact)
            ? std::max({9e-6, tolerance_.absolute, tolerance_.relative * std::abs(exact)})
            : 0;
    const Limits limits = limits_of(dtype_);
    const auto nearest = [&](double value) {
      return std::clamp(std::nearbyint(value), limits.lowest, limits.highest);
    };
    return nearest(exact - slack) <= got && got <= nearest(exact + slack);
  }

  DType dtype_;
  std::vector<double> got_;
  std::vector<double> exact_;
  std::vector<double> rounded_;
  Tolerance tolerance_;
};

void check(const Trial& trial, const runtime::Program& program, ThreadPool& pool,
           KernelResult& result) {
  const std::vector<Tensor> got = program.run(trial.inputs, pool);
  const auto oracle = trial.rules.stepwise ? reference::compile_strict(trial.reference)
                                           : reference::compile_precise(trial.reference);
  const std::vector<Tensor> exact = oracle->run(trial.inputs, pool);
  int64_t zeros = -trial.padding;
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i].shape() != exact[i].shape()) {
      throw Refusal(State::kFailed,
                    fmt::format("the shape is {}, expected {}", to_string(got[i].shape()),
                                to_string(exact[i].shape())));
    }
    const Comparison comparison(got[i], exact[i], trial.tolerance);
    comparison.add_to(result);
    zeros += comparison.zeros();
  }
  const int64_t most_percent = trial.rules.rectifies || got[0].dtype() == DType::kU8 ? 65 : 30;
  const int64_t count = result.total - trial.padding;
  if (count >= 10 && 100 * zeros > most_percent * count) result.state = State::kMistrusted;
  if (result.errors > 0) result.state = State::kFailed;
}

void run(const Problem& problem, Compiler compile, ThreadPool& pool, KernelResult& result) {
  const Trial trial = problem.recipe();
  // From here on an error is the kernel's fault, not the problem's.
  result.state = State::kPassed;
  std::unique_ptr<runtime::Program> program;
  const double compiling = analysis::time_once([&] { program = compile(trial.tested); });
  if (problem.checked) check(trial, *program, pool, result);
  if (!problem.timed) return;
  const std::function<void()> job = [&] { program->run(trial.inputs, pool); };
  const std::vector<double> times =
      analysis::time_in_turn({&job, 1}, problem.seconds, INT64_MAX)[0];
  result.timing = {trial.operations, compiling, times[0],
                   std::reduce(times.begin(), times.end()) / static_cast<double>(times.size())};
}

}  // namespace

KernelResult judge(const Problem& problem, Compiler compile, ThreadPool& pool) {
  KernelResult result{.arguments = problem.arguments, .name = problem.name};
  if (!problem.checked && !problem.timed) return result;
  result.seconds = analysis::time_once([&] {
    try {
      run(problem, compile, pool, result);
    } catch (const Refusal& refusal) {
      result.state = refusal.state;
      result.reason = refusal.what();
    } catch (const Error& error) {
      result.state = result.state == State::kListed ? State::kInvalidArguments : State::kFailed;
      result.reason = error.what();
    }
  });
  return result;
}

}  // namespace narrowcast::harness
