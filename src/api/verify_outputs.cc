#include <fmt/format.h>

#include <cmath>

#include "analysis/error_meter.h"
#include "analysis/tosa_trace.h"
#include "api/judge.h"
#include "base/errors.h"
#include "narrowcast/tosa.h"
#include "tensor/position.h"

namespace narrowcast {
namespace {

using analysis::FloatFormat;
using analysis::Tolerance;
using analysis::TosaStep;
using analysis::TosaTrace;

// The error of `got` as a share of what is `allowed`, by the specification's rules for NaNs,
// overflow and underflow. Over one is a failure.
double share_of(double got, double reference, double allowed, double inward,
                const FloatFormat& format) {
  if (std::isnan(reference)) return std::isnan(got) ? 0 : INFINITY;
  if (got == reference || !std::isfinite(allowed)) return 0;
  const double size = std::abs(reference);
  const double outward = reference < 0 ? -got : got;
  const bool overflowed = format.has_infinity ? outward == INFINITY : std::isnan(got);
  if (overflowed) return size + allowed > format.largest ? 0 : INFINITY;
  if (outward == -INFINITY) return size - allowed < -format.largest ? 0 : INFINITY;
  if (std::isnan(got) || size - (inward * allowed) > format.largest) return INFINITY;
  if (got == 0 && format.flushes_subnormals && size - allowed < format.smallest_normal) return 0;
  return outward > size ? (outward - size) / allowed : (size - outward) / (inward * allowed);
}

// The step with its subnormal operands taken for zeros, as an implementation may, if it has any.
std::optional<TosaStep> flushed(TosaStep step) {
  bool changed = false;
  for (size_t i = 0; i < step.operands.size(); ++i) {
    const DType dtype = step.module.dtype(step.node.inputs[i]);
    if (!is_float(dtype)) continue;
    const double least = FloatFormat(dtype).smallest_normal;
    std::vector<double> values = step.operands[i].to_vector<double>();
    for (double& value : values) {
      if (value == 0 || !(std::abs(value) < least)) continue;
      value = std::copysign(0, value);
      changed = true;
    }
    step.operands[i] = Tensor::of(step.operands[i].shape(), values);
  }
  return changed ? std::optional(std::move(step)) : std::nullopt;
}

// One output over all samples.
class Referee {
 public:
  Referee(const ir::Module& module, const TosaTrace::Subject& subject, std::string name)
      : subject_(subject),
        dtype_(module.dtype(subject.value)),
        exact_(!subject.node || analysis::is_exact(module, *subject.node)),
        result_{.name = std::move(name), .node = subject.node ? subject.node->origin : ""} {}

  void add(const TosaTrace& trace, const Tensor& output, const std::string& label,
           ThreadPool& pool) {
    const Tensor made = trace.as_made(subject_, output);
    const Tensor reference = trace.reference(subject_);
    meter_.add(output, trace.as_output(subject_, reference));
    result_.elements += made.size();
    if (!subject_.is_bounded) return;
    const std::vector<double> got = made.to_vector<double>();
    const std::vector<double> expected = reference.to_vector<double>();
    const Tolerance tolerance = tolerance_for(
        subject_.node ? std::optional(trace.step(subject_)) : std::nullopt, reference, pool);
    std::vector<double> shares = shares_of(got, expected, tolerance);
    if (std::ranges::any_of(shares, [](double share) { return share > 1; })) {
      forgive_flushing(trace, got, shares, pool);
    }
    for (size_t i = 0; i < shares.size(); ++i) {
      result_.worst_share = std::max(result_.worst_share, shares[i]);
      squares_ += shares[i] * shares[i];
      if (shares[i] <= 1 || result_.failures++ > 0) continue;
      result_.fault = fmt::format(
          "{}: element {} is {}; expected {}{}", label,
          to_string(index_at(static_cast<int64_t>(i), made.shape())), got[i], expected[i],
          tolerance.allowed[i] > 0 ? fmt::format(" within {:.3g}", tolerance.allowed[i]) : "");
    }
    result_.rule = tolerance.rule;
    mean_square_ = tolerance.mean_square;
  }

  Compliance::Output result(double budget) {
    // The specification's tests have this many, and fewer say little about a variance.
    constexpr int64_t kFewestDotProducts = 1000;
    result_.error = meter_.error();
    if (!subject_.is_bounded && !(result_.error <= budget))
      result_.fault = "its error is over the budget";
    const double excess =
        mean_square_ ? squares_ / static_cast<double>(result_.elements) / *mean_square_ : 0;
    if (result_.fault.empty() && result_.elements >= kFewestDotProducts && excess > 1) {
      result_.fault =
          fmt::format("the mean square of its errors is {:.3g} times the bound", excess);
    }
    return result_;
  }

 private:
  Tolerance tolerance_for(const std::optional<TosaStep>& step, const Tensor& reference,
                          ThreadPool& pool) const {
    if (exact_ || !step) return {"exact", std::vector<double>(reference.size())};
    return analysis::tolerance_of(*step, reference, pool);
  }

  std::vector<double> shares_of(std::vector<double> got, const std::vector<double>& expected,
                                const Tolerance& tolerance) const {
    const FloatFormat format(dtype_);
    for (size_t i = 0; i < got.size(); ++i) {
      got[i] = share_of(got[i], expected[i], tolerance.allowed[i], tolerance.inward, format);
    }
    return got;
  }

  void forgive_flushing(const TosaTrace& trace, const std::vector<double>& got,
                        std::vector<double>& shares, ThreadPool& pool) const {
    if (!subject_.node || !subject_.node->bodies.empty()) return;
    const std::optional<TosaStep> step = flushed(trace.step(subject_));
    if (!step) return;
    try {
      const Tensor reference = step->evaluate(pool);
      const auto others =
          shares_of(got, reference.to_vector<double>(), tolerance_for(step, reference, pool));
      for (size_t i = 0; i < shares.size(); ++i) shares[i] = std::min(shares[i], others[i]);
    } catch (const Unpredictable&) {
      return;  // A zero has made a POW undefined, which is no excuse for the other elements.
    }
  }

  const TosaTrace::Subject& subject_;
  DType dtype_;
  bool exact_;
  Compliance::Output result_;
  analysis::ErrorMeter meter_;
  double squares_ = 0;
  std::optional<double> mean_square_;
};

}  // namespace

bool Compliance::passes() const {
  return std::ranges::all_of(outputs, [](const Output& output) { return output.fault.empty(); });
}

std::vector<Port> wide_outputs(const Model& model) {
  std::vector<Port> ports = model.outputs();
  for (Port& port : ports) {
    if (is_float(port.dtype) || is_minifloat(port.dtype)) port.dtype = DType::kF64;
  }
  return ports;
}

Compliance verify_outputs(const Model& model, const Samples& samples, const Samples& outputs,
                          const Judging& judging) {
  const ir::Module& module = model.module();
  if (!module.is_tosa()) fail("only a TOSA model has bounds by which to judge outputs");
  if (samples.is_stream()) fail("outputs cannot be carried; give each sample all of its inputs");
  if (!module.variables.empty() && samples.size() > 1) {
    fail(
        "the graph has variables, so its outputs depend on earlier runs; give one sample, which is "
        "judged from their first values");
  }
  if (outputs.size() != samples.size())
    fail("there are outputs for {} samples; expected {}", outputs.size(), samples.size());
  ThreadPool pool(judging.threads);
  TosaTrace trace(module);
  std::vector<Referee> referees;
  for (const TosaTrace::Subject& subject : trace.subjects()) {
    referees.emplace_back(module, subject, model.outputs()[referees.size()].name);
  }
  for (size_t index = 0; index < samples.size(); ++index) {
    progress_of(judging)("verifying", index, samples.size());
    const std::vector<Tensor> inputs = samples.load(index);
    const std::vector<Tensor> given = outputs.load(index);
    with_context(samples.label(index), [&] {
      try {
        trace.run(inputs, given, pool);
      } catch (const Unpredictable&) {
        trace.run(inputs, {}, pool);  // A wrong output may be the cause, and not the graph.
      }
    });
    for (size_t i = 0; i < given.size(); ++i)
      referees[i].add(trace, given[i], outputs.label(index), pool);
  }
  Compliance compliance{budget_of(judging, format_of(model)), samples.size()};
  for (Referee& referee : referees) compliance.outputs.push_back(referee.result(compliance.budget));
  return compliance;
}

}  // namespace narrowcast
