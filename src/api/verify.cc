#include "narrowcast/verify.h"

#include <cmath>

#include "analysis/counterparts.h"
#include "analysis/narrow_share.h"
#include "analysis/output_details.h"
#include "api/deployment.h"
#include "api/devices.h"
#include "api/engine_program.h"
#include "api/judge.h"
#include "backends/cpu/compile.h"
#include "base/errors.h"
#include "reference/reference.h"
#include "rewrite/expand.h"
#include "samples/conform.h"
#include "samples/links.h"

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

  runtime::Links links(const runtime::Links& originals) const {
    runtime::Links links;
    for (const runtime::Link& link : originals) {
      const size_t input = std::ranges::find(inputs_, link.input) - inputs_.begin();
      if (input < ports_.size()) links.push_back({outputs_[link.output], input, ports_[input]});
    }
    return links;
  }

 private:
  const std::vector<Port>& ports_;
  std::vector<size_t> inputs_;
  std::vector<size_t> outputs_;
};

// The narrowed model in one mode, with its own state and its errors so far.
struct Contestant {
  std::unique_ptr<runtime::Program> program;
  runtime::Links links;
  Tally::State::Mode& totals;
  runtime::Observer* observer = nullptr;
  std::unique_ptr<runtime::State> state = program->start(links);

  std::vector<Tensor> run(const Adapter& adapter, const std::vector<Tensor>& sample,
                          const std::vector<Tensor>& expected, bool may_fail, ThreadPool& pool) {
    const std::vector<Tensor> inputs = adapter.inputs(sample);
    // No output has this shape.
    std::vector results(expected.size(),
                        Tensor::empty(DType::kF32, Shape::filled(Shape::kMaxRank, 0)));
    try {
      results = adapter.outputs(state->run(inputs, pool, observer));
    } catch (const Error&) {
      if (!may_fail) throw;
    }
    return results;
  }

  analysis::LossSums count(const analysis::Loss& loss, const std::vector<Tensor>& results,
                           const std::vector<Tensor>& expected, const Samples& samples,
                           size_t index) {
    const std::vector<analysis::AlignedOutput> aligned = loss.align(results, expected);
    analysis::LossSums sums = loss.measure(results, expected, aligned);
    totals.error.merge(sums);
    totals.details.resize(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      totals.details[i].add(aligned[i], sums.outputs[i].figure().error, samples.number(index),
                            samples.label(index));
    }
    return sums;
  }
};

// Some operators hold products out of sight, so one sample is run on their expansions.
analysis::NarrowShare::Counts expanded_work(ir::Module module, const std::vector<Tensor>& inputs,
                                            ThreadPool& pool) {
  if (module.is_tosa() || !expand_into_onnx(module)) return {};
  analysis::NarrowShare work(module);
  reference::compile_strict(module)->run(inputs, pool, &work);
  return work.counts();
}

}  // namespace

Format format_of(const Model& model) {
  const DType narrowest = analysis::narrowest_type(model.module());
  return narrowest == DType::kF32 ? Format::kAuto : parse_format(format_name(narrowest));
}

double budget_of(const Judging& judging, Format format) {
  const double budget = judging.budget.value_or(default_budget(format));
  if (!(budget >= 0)) fail("a budget cannot be {}", budget);
  return budget;
}

Progress progress_of(const Judging& judging) {
  return judging.progress ? judging.progress : [](auto...) {};
}

Tally::State tally(const Model& original, const Model& narrowed, const Samples& samples,
                   const Judging& judging, ThreadPool& pool, Observations* observations) {
  constexpr size_t kWorstKept = 4;
  budget_of(judging, Format::kAuto);  // A bad one is refused before the long work.
  const Adapter adapter(original, narrowed);
  const auto precise = reference::compile_precise(original.module());
  const runtime::Links links = links_of(samples, original.outputs());
  const auto oracle = precise->start(links);
  const analysis::Loss loss(judging.metric, original.module(), samples.is_stream());
  Tally::State totals{.samples = samples.size()};
  analysis::NarrowShare work(narrowed.module());
  Contestant strict{reference::compile_strict(narrowed.module()), adapter.links(links),
                    totals.strict, &work};
  std::vector<Contestant> others;
  others.push_back({cpu::compile(narrowed.module()), adapter.links(links), totals.fast});
  totals.engines.resize(judging.engines.size());
  for (size_t i = 0; i < judging.engines.size(); ++i) {
    others.push_back(
        {load_in(judging.engines[i], narrowed.module()), adapter.links(links), totals.engines[i]});
  }
  std::multimap<double, analysis::TracedSample, std::greater<>> worst;
  for (size_t index = 0; index < samples.size(); ++index) {
    progress_of(judging)("verifying", index, samples.size());
    const std::vector<Tensor> sample = samples.load(index);
    with_context(samples.label(index), [&] {
      const std::vector<Tensor> inputs = oracle->with_carried(sample);
      const auto expected =
          oracle->run(inputs, pool, observations ? &observations->ranges : nullptr);
      const std::vector<Tensor> results =
          strict.run(adapter, sample, expected, observations != nullptr, pool);
      const analysis::LossSums error = strict.count(loss, results, expected, samples, index);
      for (Contestant& other : others) {
        other.count(loss, other.run(adapter, sample, expected, observations != nullptr, pool),
                    expected, samples, index);
      }
      if (samples.number(index) == 0 && error.is_finite()) {
        totals.expanded_work = expanded_work(narrowed.module(), adapter.inputs(inputs), pool);
      }
      if (!observations) return;
      analysis::TracedSample traced{inputs, adapter.inputs(inputs), expected};
      if (samples.is_stream() && error.is_finite()) {
        for (const analysis::OutputMeter& output : error.outputs)
          traced.stream_errors.push_back(output.figure().error);
      }
      worst.emplace(loss.surrogate(error), std::move(traced));
      if (worst.size() > kWorstKept) worst.erase(std::prev(worst.end()));
    });
  }
  for (auto& [error, traced] : worst) observations->worst.push_back(std::move(traced));
  totals.work = work.counts();
  totals.warnings = samples.warnings();
  return totals;
}

Verdict conclude(const Tally::State& tally, const Model& original, const Model& narrowed,
                 const Judging& judging) {
  const auto& [strict, fast] = std::tie(tally.strict, tally.fast);
  if (strict.details.size() != original.outputs().size()) fail("the tally is of another model");
  strict.error.check_reference(original.outputs());
  if (tally.engines.size() != judging.engines.size()) fail("the tally is of other engines");
  const auto in_all_modes = [&](const auto& figure_of) {
    ModeErrors errors = analysis::in_both_modes(figure_of(tally.strict), figure_of(tally.fast));
    for (size_t i = 0; i < tally.engines.size(); ++i)
      analysis::add_engine(judging.engines[i].name, figure_of(tally.engines[i]), errors);
    return errors;
  };
  using Totals = Tally::State::Mode;
  Verdict verdict{
      .budget = budget_of(judging, format_of(narrowed)),
      .errors = in_all_modes([&](const Totals& in) { return in.error.figure(original.outputs()); }),
      .samples = tally.samples,
      .original_bytes = original.bytes(),
      .narrowed_bytes = narrowed.bytes(),
      .narrow_share = (tally.expanded_work.all > 0 ? tally.expanded_work : tally.work).share()};
  for (size_t i = 0; i < original.outputs().size(); ++i) {
    const auto figure_of = [i](const Totals& in) { return in.error.outputs[i].figure(); };
    const Totals* worst = figure_of(fast).error > figure_of(strict).error ? &fast : &strict;
    for (const Totals& engine : tally.engines) {
      if (figure_of(engine).error > figure_of(*worst).error) worst = &engine;
    }
    const analysis::DetailMeter& details = worst->details[i];
    verdict.outputs.push_back({original.outputs()[i].name, in_all_modes(figure_of),
                               details.details(), details.worst_label()});
  }
  verdict.warnings = tally.warnings;
  if (&original.module() == &narrowed.module() && format_of(original) != Format::kAuto &&
      !original.module().is_tosa()) {
    verdict.warnings.emplace_back(
        "this model is narrow already, and is judged against its own weights; to measure what "
        "narrowing it cost, give the original first");
  }
  return verdict;
}

Verdict verify(const Model& original, const Model& narrowed, const Samples& samples,
               const Judging& judging) {
  const auto judge = [&](const Model& model, const Judging& how) {
    return Tally::of(original, model, samples, how).verdict(original, model, how);
  };
  Verdict verdict = judge(with_real_ports(narrowed, original), judging);
  const auto culprit =
      std::ranges::find(judging.engines, verdict.errors.engine_name, &Engine::name);
  if (verdict.errors.engine.value_or(0) <= verdict.budget || culprit + 1 == judging.engines.end())
    return verdict;
  Judging other = judging;
  other.engines = {*culprit};
  const double own_error = judge(original, other).errors.worst();
  std::vector<std::string> warnings;
  if (!gives_up(*culprit, own_error, verdict.budget, judging.engines.back(), warnings))
    return verdict;
  other.engines = {judging.engines.back()};
  verdict = judge(narrowed, other);
  std::ranges::move(warnings, std::back_inserter(verdict.warnings));
  return verdict;
}

}  // namespace narrowcast
