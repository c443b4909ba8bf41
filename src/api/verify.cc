#include "narrowcast/verify.h"

#include <cmath>

#include "analysis/counterparts.h"
#include "analysis/narrow_share.h"
#include "analysis/output_details.h"
#include "api/judge.h"
#include "base/errors.h"
#include "cpu/compile.h"
#include "reference/reference.h"
#include "rewrite/expand.h"
#include "samples/carrier.h"
#include "samples/conform.h"

namespace narrowcast {
namespace {

// Runs a narrowed model on the original's inputs, and gives its results in the original's order.
class Adapter {
 public:
  Adapter(const Model& original, const Model& narrowed) : ports_(narrowed.inputs()) {
    for (const Port& port : ports_) {
      inputs_.push_back(position_of(port.name, original.inputs(), "the original has no input"));
    }
    for (const Port& port : original.outputs()) {
      outputs_.push_back(
          position_of(port.name, narrowed.outputs(), "the narrowed model has no output"));
    }
  }

  // Some converters narrow a model's inputs too, and then that rounding is part of the error.
  std::vector<Tensor> inputs(const std::vector<Tensor>& sample) const {
    std::vector<Tensor> inputs;
    for (size_t i = 0; i < ports_.size(); ++i) {
      const Tensor& given = sample[inputs_[i]];
      if (!ports_[i].admits(given.shape()) ||
          is_float(given.dtype()) != is_float(ports_[i].dtype)) {
        refuse_input(given, ports_[i]);
      }
      inputs.push_back(given.contiguous(ports_[i].dtype));
    }
    return inputs;
  }

  std::vector<Tensor> outputs(const std::vector<Tensor>& results) const {
    std::vector<Tensor> matched(outputs_.size());
    std::ranges::transform(outputs_, matched.begin(), [&](size_t at) { return results[at]; });
    return matched;
  }

 private:
  const std::vector<Port>& ports_;
  std::vector<size_t> inputs_;
  std::vector<size_t> outputs_;
};

// The narrowed model in one mode, with its own state and its errors so far.
struct Contestant {
  std::unique_ptr<runtime::Program> program;
  Carrier carrier;
  analysis::ModelError error;
  runtime::Observer* observer = nullptr;
  std::vector<analysis::DetailMeter> details;

  // Returns this sample's errors.
  analysis::ModelError run(const Adapter& adapter, const std::vector<Tensor>& sample,
                           const std::vector<Tensor>& expected, bool may_fail, ThreadPool& pool) {
    const std::vector<Tensor> inputs = adapter.inputs(carrier.feed(sample));
    // No output has this shape.
    std::vector results(expected.size(),
                        Tensor::empty(DType::kF32, Shape::filled(Shape::kMaxRank, 0)));
    try {
      results = adapter.outputs(program->run(inputs, pool, observer));
      carrier.keep(results);
    } catch (const Error&) {
      if (!may_fail) throw;
    }
    error.add(results, expected);
    details.resize(results.size());
    for (size_t i = 0; i < results.size(); ++i) details[i].add(results[i], expected[i]);
    analysis::ModelError alone;
    alone.add(results, expected);
    return alone;
  }
};

// Some operators hold products out of sight, so one sample is run on their expansions.
std::optional<double> expanded_share(ir::Module module, const std::vector<Tensor>& inputs,
                                     ThreadPool& pool) {
  if (module.is_tosa() || !expand_into_onnx(module)) return std::nullopt;
  analysis::NarrowShare work(module);
  reference::compile_strict(module)->run(inputs, pool, &work);
  return work.share();
}
}  // namespace

Format format_of(const Model& model) {
  const DType narrowest = analysis::narrowest_type(model.module());
  return narrowest == DType::kF32 ? Format::kAuto : parse_format(analysis::format_name(narrowest));
}

double budget_of(const Judging& judging, Format format) {
  const double budget = judging.budget.value_or(default_budget(format));
  if (!(budget >= 0)) fail("a budget cannot be {}", budget);
  return budget;
}

Progress progress_of(const Judging& judging) {
  return judging.progress ? judging.progress : [](auto...) {};
}

Verdict judge(const Model& original, const Model& narrowed, const Samples& samples,
              const Judging& judging, ThreadPool& pool, Inquest* inquest) {
  constexpr size_t kWorstKept = 4;
  const double budget = budget_of(judging, format_of(narrowed));
  const Adapter adapter(original, narrowed);
  const auto precise = reference::compile_precise(original.module());
  Carrier carrier(samples, original.outputs());
  const analysis::ModelError none(judging.metric);
  analysis::NarrowShare work(narrowed.module());
  Contestant strict{reference::compile_strict(narrowed.module()), carrier, none, &work};
  Contestant fast{cpu::compile(narrowed.module()), carrier, none};
  std::multimap<double, analysis::Evidence, std::greater<>> worst;
  int64_t elements = 0;
  std::optional<double> share;
  for (size_t index = 0; index < samples.size(); ++index) {
    progress_of(judging)("verifying", index, samples.size());
    const std::vector<Tensor> sample = samples.load(index);
    with_context(samples.label(index), [&] {
      const std::vector<Tensor> inputs = carrier.feed(sample);
      const auto expected = precise->run(inputs, pool, inquest ? &inquest->ranges : nullptr);
      carrier.keep(expected);
      for (const Tensor& output : expected) elements += output.size();
      const analysis::ModelError error =
          strict.run(adapter, sample, expected, inquest != nullptr, pool);
      fast.run(adapter, sample, expected, inquest != nullptr, pool);
      if (index == 0 && std::isfinite(error.error())) {
        share = expanded_share(narrowed.module(), adapter.inputs(inputs), pool);
      }
      if (!inquest) return;
      analysis::Evidence evidence{inputs, adapter.inputs(inputs), expected};
      for (const analysis::ErrorMeter& output : error.outputs()) {
        if (samples.is_stream() && std::isfinite(error.error()))
          evidence.stream_errors.push_back(output.error());
      }
      worst.emplace(error.error(), std::move(evidence));
      if (worst.size() > kWorstKept) worst.erase(std::prev(worst.end()));
    });
  }
  if (elements == 0)
    fail("every output is empty for these samples, so there is nothing to measure");
  for (auto& [error, evidence] : worst) inquest->worst.push_back(std::move(evidence));

  Verdict verdict{budget,
                  {strict.error.error(), fast.error.error()},
                  {},
                  samples.size(),
                  original.bytes(),
                  narrowed.bytes(),
                  share.value_or(work.share())};
  for (size_t i = 0; i < original.outputs().size(); ++i) {
    const ModeErrors errors{strict.error.outputs()[i].error(), fast.error.outputs()[i].error()};
    const OutputDetails details =
        (errors.fast > errors.strict ? fast : strict).details[i].details();
    verdict.outputs.push_back(
        {original.outputs()[i].name, errors, details, samples.label(details.worst_sample)});
  }
  return verdict;
}

Verdict verify(const Model& original, const Model& narrowed, const Samples& samples,
               const Judging& judging) {
  ThreadPool pool(judging.threads);
  return judge(original, narrowed, samples, judging, pool);
}

}  // namespace narrowcast
