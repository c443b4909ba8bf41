#include "tosa/compliance.h"

#include <fmt/format.h>

#include <cmath>

#include "analysis/error_meter.h"
#include "base/errors.h"
#include "tensor/position.h"
#include "tosa/special_values.h"
#include "tosa/trace.h"

namespace narrowcast::tosa {
namespace {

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
std::optional<Step> flushed(Step step) {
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

// Whether the implementation's first operand of `node` is known to the sign of its zeros, which
// several exact operators leave open.
bool has_known_signs(const ir::Module& module, const ir::Node& node) {
  const ir::ValueId operand = node.input(0);
  return operand == ir::kAbsent || module.constant(operand) ||
         std::ranges::count(module.graph.inputs, operand) > 0 ||
         std::ranges::count(module.graph.outputs, operand) > 0;
}

// Accumulates the verdict on one output over all samples.
class Referee {
 public:
  Referee(const ir::Module& module, const Trace::Subject& subject, std::string name)
      : subject_(subject),
        dtype_(module.dtype(subject.value)),
        exact_(!subject.node || is_exact(module, *subject.node)),
        knows_signs_(subject.node && has_known_signs(module, *subject.node)),
        result_{.name = std::move(name), .node = subject.node ? subject.node->origin : ""} {}

  void add(const Trace& trace, const Tensor& output, const std::string& label, ThreadPool& pool) {
    const Tensor made = trace.as_made(subject_, output);
    const Tensor reference = trace.reference(subject_);
    meter_.add(output, trace.as_output(subject_, reference));
    result_.elements += made.size();
    if (!subject_.is_bounded) return;
    const std::vector<double> got = made.to_vector<double>();
    const std::vector<double> expected = reference.to_vector<double>();
    const auto step = subject_.node ? std::optional(trace.step(subject_)) : std::nullopt;
    const Tolerance tolerance = tolerance_for(step, reference, pool);
    const Fixed fixed = fixed_results(step, expected.size());
    std::vector<double> shares = shares_of(got, expected, tolerance, fixed);
    if (std::ranges::any_of(shares, [](double share) { return share > 1; })) {
      forgive_flushing(trace, got, shares, pool);
    }
    for (size_t i = 0; i < shares.size(); ++i) {
      result_.worst_share = std::max(result_.worst_share, shares[i]);
      squares_ += shares[i] * shares[i];
      if (shares[i] <= 1 || result_.failures++ > 0) continue;
      const std::string within =
          tolerance.allowed[i] > 0 ? fmt::format(" within {:.3g}", tolerance.allowed[i]) : "";
      result_.fault = fmt::format("{}: element {} is {}; expected {}{}", label,
                                  to_string(index_at(static_cast<int64_t>(i), made.shape())),
                                  got[i], fixed[i].value_or(expected[i]),
                                  fixed[i] ? ", by the table of special values" : within);
    }
    result_.rule = tolerance.rule;
    mean_square_ = tolerance.mean_square;
  }

  Compliance::Output result(double budget) {
    // The variance is checked only from this many results on, as in the specification's own tests.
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
  using Fixed = std::vector<std::optional<double>>;

  Fixed fixed_results(const std::optional<Step>& step, size_t count) const {
    Fixed fixed(count);
    if (!step || !is_float(dtype_) || !special_result(step->node.op, 0)) return fixed;
    std::ranges::transform(step->operands[0].to_vector<double>(), fixed.begin(),
                           [&](double x) { return special_result(step->node.op, x); });
    return fixed;
  }

  bool is_same(double got, double fixed) const {
    if (std::isnan(fixed)) return std::isnan(got);
    return got == fixed && (!knows_signs_ || std::signbit(got) == std::signbit(fixed));
  }

  Tolerance tolerance_for(const std::optional<Step>& step, const Tensor& reference,
                          ThreadPool& pool) const {
    if (exact_ || !step) return {"exact", std::vector<double>(reference.size())};
    return tolerance_of(*step, reference, pool);
  }

  std::vector<double> shares_of(std::vector<double> got, const std::vector<double>& expected,
                                const Tolerance& tolerance, const Fixed& fixed) const {
    const FloatFormat format(dtype_);
    for (size_t i = 0; i < got.size(); ++i) {
      if (const std::optional<double> value = fixed[i]) {
        got[i] = is_same(got[i], *value) ? 0 : INFINITY;
      } else {
        got[i] = share_of(got[i], expected[i], tolerance.allowed[i], tolerance.inward, format);
      }
    }
    return got;
  }

  void forgive_flushing(const Trace& trace, const std::vector<double>& got,
                        std::vector<double>& shares, ThreadPool& pool) const {
    if (!subject_.node || !subject_.node->bodies.empty()) return;
    const std::optional<Step> step = flushed(trace.step(subject_));
    if (!step) return;
    try {
      const Tensor reference = step->evaluate(pool);
      const auto others =
          shares_of(got, reference.to_vector<double>(), tolerance_for(step, reference, pool),
                    fixed_results(step, got.size()));
      for (size_t i = 0; i < shares.size(); ++i) shares[i] = std::min(shares[i], others[i]);
    } catch (const Unpredictable&) {
      return;  // A zero has made a POW undefined, which is no excuse for the other elements.
    }
  }

  const Trace::Subject& subject_;
  DType dtype_;
  bool exact_;
  bool knows_signs_;
  Compliance::Output result_;
  analysis::ErrorMeter meter_;
  double squares_ = 0;
  std::optional<double> mean_square_;
};

}  // namespace

// An output with no magnitudes of its own is its own bound.
std::vector<Tensor> output_bounds(const ir::Module& module, std::span<const Tensor> inputs,
                                  ThreadPool& pool) {
  Trace trace(module);
  trace.run(inputs, {}, pool);
  std::vector<Tensor> bounds;
  for (const auto& subject : trace.subjects()) {
    const Tensor reference = trace.reference(subject);
    const bool has_own = subject.node && !is_exact(module, *subject.node);
    const Tensor own = has_own ? bound_magnitudes(trace.step(subject), reference, pool) : Tensor{};
    bounds.push_back(trace.as_output(subject, own ? own : reference).clone());
  }
  return bounds;
}

Compliance judge_outputs(const ir::Module& module, const Samples& samples, const Samples& outputs,
                         double budget, const Progress& progress, ThreadPool& pool) {
  if (samples.is_stream()) fail("outputs cannot be carried; give each sample all of its inputs");
  if (!module.variables.empty() && samples.size() > 1) {
    fail(
        "the graph has variables, so its outputs depend on earlier runs; give one sample, which is "
        "judged from their first values");
  }
  if (outputs.size() != samples.size())
    fail("there are outputs for {} samples; expected {}", outputs.size(), samples.size());
  Trace trace(module);
  std::vector<Referee> referees;
  for (const Trace::Subject& subject : trace.subjects()) {
    referees.emplace_back(module, subject, module.outputs[referees.size()].name);
  }
  for (size_t index = 0; index < samples.size(); ++index) {
    progress("verifying", index, samples.size());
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
  Compliance compliance{budget, samples.size()};
  for (Referee& referee : referees) compliance.outputs.push_back(referee.result(compliance.budget));
  return compliance;
}

}  // namespace narrowcast::tosa

bool narrowcast::Compliance::passes() const {
  return std::ranges::all_of(outputs, [](const Output& output) { return output.fault.empty(); });
}
