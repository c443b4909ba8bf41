#include "narrowcast/convert.h"

#include <fmt/format.h>

#include <cmath>

#include "analysis/calibration.h"
#include "api/deployment.h"
#include "api/devices.h"
#include "api/judge.h"
#include "api/load.h"
#include "api/steps.h"
#include "backends/cpu/compile.h"
#include "base/errors.h"
#include "language/folder.h"
#include "onnx_io/onnx_io.h"
#include "ops/registry.h"
#include "passes/passes.h"
#include "rewrite/expand.h"
#include "search/narrow.h"
#include "search/own_error.h"
#include "targets/onnx/onnx_target.h"
#include "targets/onnx/refusals.h"

namespace narrowcast {
namespace {

void refuse_broken_weights(const ir::Module& module) {
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    if (ops::definition(node.op).role != ops::Role::kProduct) return;
    for (const ir::ValueId input : node.inputs) {
      const Tensor* weights = module.constant(input);
      if (weights && !analysis::statistics_of(*weights).all_finite) {
        fail("{}: weight {} holds NaN or infinity; expected finite values", node.origin,
             in_quotes(module.values[input].name));
      }
    }
  });
}

std::vector<std::string> sample_warnings(const search::SampleSplit& split, size_t given) {
  constexpr size_t kFewestTrusted = 16;
  const size_t distinct = split.distinct_samples();
  const size_t count = split.independent_samples();
  std::vector<std::string> warnings;
  if (distinct < given)
    warnings.push_back(
        fmt::format("{} samples repeat others, and were left out", given - distinct));
  if (count < distinct) {
    warnings.push_back(fmt::format(
        "many of the {} samples are nearly the same, so they count as {}", distinct, count));
  }
  if (count == 1) {
    warnings.emplace_back(
        "one sample is too few to trust: none could be held out, so the error was measured on the "
        "sample that the model was fitted to");
  } else if (count < kFewestTrusted) {
    warnings.push_back(
        fmt::format("{} samples are too few to trust the error on new data; give at least {}",
                    count, kFewestTrusted));
  }
  return warnings;
}

// Where the margin kept nodes wide, and more samples would shrink it enough to matter.
void ask_for_samples(const search::Narrowed& narrowed, const search::SampleSplit& split,
                     std::vector<std::string>& warnings) {
  constexpr double kWorthwhile = 1.2;
  const double with_more = narrowed.margin_with_more.value_or(INFINITY);
  if (narrowed.margin < kWorthwhile * with_more) return;
  warnings.push_back(fmt::format(
      "the samples are too few to tell the error within less than {:.1f} times, so more was kept "
      "wide; {} more samples would bring that to about {:.1f}",
      narrowed.margin, split.more_samples(), with_more));
}

// A file holds only ONNX's operators, so those are what is narrowed and measured.
Model as_written(const Model& model) {
  ir::Module module = model.module();
  if (!expand_into_onnx(module)) return model;
  passes::eliminate_dead_code(module);
  const int64_t bytes = std::ssize(onnx_io::serialize(module));
  return {std::move(module), bytes};
}

// What is known of the error that the original has before anything is narrowed.
struct OwnError {
  /// What new samples may show. Only for a quantised model is it more than what was measured.
  double bound = 0;
  bool is_from_codes = false;
};

OwnError own_error_of(const ir::Module& module, const Conversion& result,
                      const search::SampleSplit& split, const search::Target& target) {
  const double measured = result.original_errors.worst();
  if (!search::quantizes_activations(module)) return {measured};
  const double bound = std::max(measured, search::bound_own_error(module, split, target));
  const bool is_over = bound > result.budget;
  return {bound,
          is_over && search::codes_explain(std::max(measured, result.budget), module, split)};
}

std::string complaint_about_original(const Model& model, const Conversion& result,
                                     const OwnError& own) {
  const double measured = result.original_errors.worst();
  std::string complaint =
      fmt::format("the original's own error, {:.3g}%, {} over the budget of {:g}%", 100 * measured,
                  measured > result.budget ? "is" : "may on new samples be", 100 * result.budget);
  if (own.is_from_codes) {
    complaint += " (it is quantised already, and its codes differ between FP64 and fp32)";
  } else if (const std::optional<double> mask = search::find_absorbing_mask(model.module())) {
    complaint += fmt::format(
        " (if a mask hides a whole row, adding {:.3g} absorbs its scores in fp32 but not in FP64)",
        *mask);
  }
  return complaint;
}

// Where changed codes miss a default budget, that becomes the one that `verify` has for the model,
// or else the bound on its own error in whole percent. Returns the budget.
double allow_for_changed_codes(const Model& model, const OwnError& own, Conversion& result) {
  constexpr double kMostThatCodesExplain = 0.25;
  if (!own.is_from_codes || own.bound > kMostThatCodesExplain) return result.budget;
  const double raised =
      std::max(default_budget(format_of(model)), std::ceil(100 * own.bound) / 100);
  result.warnings.push_back(fmt::format(
      "{}, so the budget is {:g}%", complaint_about_original(model, result, own), 100 * raised));
  return result.budget = raised;
}

void keep_original(const Model& model, const OwnError& own, Conversion& result) {
  if (std::max(result.original_errors.worst(), own.bound) > result.budget) {
    result.failure = complaint_about_original(model, result, own);
    return;
  }
  result.model = model;
  result.errors = result.original_errors;
  result.after = result.before;
  result.after.bytes = model.bytes();
  for (TradeOff& plan : result.trade_offs) plan.is_chosen = &plan == result.trade_offs.data();
}

Conversion search_plans(const Model& original, const Samples& samples, const Request& request,
                        const Judging& judging, const RangeSource& more) {
  ThreadPool pool(judging.threads);
  const Model model = shaped_for(request.target, as_written(original), samples, pool);
  const Progress progress = in_steps(progress_of(judging), kConversionSteps);
  const bool is_integer = info_of(request.target).is_integer;
  double budget =
      budget_of(judging, is_integer && request.to == Format::kAuto ? Format::kInt8 : request.to);
  refuse_broken_weights(model.module());
  if (is_integer) check_integer_form(model);
  search::SampleSplit::MoreRanges more_ranges;
  size_t calibrating_samples = 0;
  if (more) {
    more_ranges = [&](const ir::Module& module, const std::vector<size_t>& skipped) {
      const auto gather = [&](const Model& repaired) {
        Ranges ranges = more(repaired, skipped);
        calibrating_samples = ranges.samples();
        return ranges;
      };
      return ranges_from(gather, module);
    };
  }
  const search::SampleSplit split(model.module(), samples, judging.metric, pool, progress,
                                  more_ranges);
  std::vector<std::string> warnings = sample_warnings(split, samples.size());
  // The original of an integer model is measured as any ONNX file is.
  const Request in_onnx = is_integer ? Request{} : request;
  const targets::OnnxTarget target(
      targets::onnx_recipes(in_onnx), &cpu::backend(), in_onnx.target,
      usable_engines(judging, model.module(), budget, split, warnings));

  const auto spot_check = search::spot_check(model.module(), budget, split, target);
  Conversion result{
      .budget = budget,
      .errors = {INFINITY, INFINITY},
      .original_errors =
          spot_check ? *spot_check : search::measure_held_out(model.module(), split, target),
      .fitted_samples = split.fitting().size(),
      .held_out_samples = split.distinct_samples() - split.fitting().size(),
      .before = {original.bytes()},
      .timed_on = timing_machine(target.engines(), pool.size()),
      .target = request.target,
      .warnings = std::move(warnings)};
  if (is_integer) {
    convert_for_device(model, samples, request, split, result);
    result.calibrating_samples = calibrating_samples;
    return result;
  }
  const OwnError own = own_error_of(model.module(), result, split, target);
  if (!judging.budget) budget = allow_for_changed_codes(model, own, result);
  std::optional<search::Narrowed> mended;
  if (result.original_errors.worst() > budget) {
    const std::string complaint = complaint_about_original(model, result, own);
    mended = search::mend(model.module(), request, budget, split, target);
    if (!mended) {
      result.failure = complaint;
      return result;
    }
    result.warnings.push_back(complaint + ", so it was repaired");
  }

  // Only where time is what the search weighs can a plan's speed be told without running it.
  const bool weighs_time = request.to == Format::kAuto && request.goal == Goal::kSpeed;
  search::TradeOffCurve curve;
  auto outcome =
      search::narrow(mended ? mended->module : model.module(), request, budget, split, target,
                     weighs_time || request.measure_trade_offs ? &curve : nullptr);
  result.calibrating_samples = calibrating_samples;
  if (auto* further = std::get_if<search::Narrowed>(&outcome); mended && further) {
    std::vector<Repair>& repairs = further->narrowing.repairs;
    repairs.insert(repairs.begin(), mended->narrowing.repairs.begin(),
                   mended->narrowing.repairs.end());
  } else if (mended) {
    outcome = *mended;
  }
  auto* narrowed = std::get_if<search::Narrowed>(&outcome);
  if (narrowed) ask_for_samples(*narrowed, split, result.warnings);
  if (!narrowed && request.to != Format::kAuto) {
    result.failure = std::get<std::string>(outcome);
    return result;
  }
  std::tie(result.before.seconds, result.after.seconds) =
      split.time_both(*compile_for_timing(target, model.module()),
                      *compile_for_timing(target, narrowed ? narrowed->module : model.module()));
  result.trade_offs = curve.points(narrowed ? result.before.seconds / result.after.seconds : 1);
  // Times vary from run to run, so they decide only where the rough cost model of another engine
  // is plainly wrong.
  constexpr double kNoise = 1.1;
  const bool is_faster =
      judging.engines.empty() || result.after.seconds < kNoise * result.before.seconds;
  const bool gains =
      narrowed && (request.goal == Goal::kSize ? narrowed->bytes < result.before.bytes : is_faster);
  if (!narrowed || (request.to == Format::kAuto && !gains && !mended)) {
    // A result is always judged on all the held-out samples.
    if (spot_check)
      result.original_errors = search::measure_held_out(model.module(), split, target);
    search::measure_in_engines(model.module(), split, target, result.original_errors);
    keep_original(model, own, result);
    return result;
  }
  if (!is_faster && request.goal == Goal::kSpeed && !request.weights_only) {
    result.warnings.push_back(fmt::format(
        "in {} the result is slower than the original; try --to auto", result.timed_on.engine));
  }
  result.errors = narrowed->errors;
  result.margin = narrowed->margin;
  result.after.bytes = narrowed->bytes;
  result.narrowing = std::move(narrowed->narrowing);
  result.model.emplace(std::move(narrowed->module), narrowed->bytes);
  return result;
}

}  // namespace

void check_convertible(const Model& model) { refuse_tosa(model, "converted"); }

Conversion convert(const Model& model, const Samples& samples, const Request& request,
                   const Judging& judging, const RangeSource& more) {
  check_convertible(model);
  check_target(request, judging);
  const Model original = model.fed_by(samples);
  Conversion result;
  if (more || request.search_samples == 0 || request.search_samples >= samples.size()) {
    result = search_plans(original, samples, request, judging, more);
  } else {
    const std::pair<Samples, Samples> parts = samples.split(request.search_samples);
    result = search_plans(original, parts.first, request, judging,
                          [&](const Model& repaired, const std::vector<size_t>& skipped) {
                            return Ranges::of(repaired, parts.second, skipped, judging);
                          });
  }
  if (result.model && !result.device) {
    result.model = result.model->with_defaults(model.defaults());
    result.refusals = targets::find_refusals(result.model->module());
  }
  for (const auto& [target, cause] : result.refusals) {
    if (target != request.target) continue;
    result.model.reset();
    result.errors = {INFINITY, INFINITY};
    result.failure =
        fmt::format("{} will not load {}, which the original has; convert a float model",
                    info_of(target).title, cause);
  }
  std::ranges::copy(samples.warnings(), std::back_inserter(result.warnings));
  result.sources = source_files({&original, 1}, samples);
  return result;
}

void Conversion::save(const std::filesystem::path& path) const {
  if (!model) fail("there is no model to save: {}", failure);
  if (language) return language::save_folder(model->module(), language->files, path);
  if (device) return save_for_device(*this, path);
  check_writable(output_files(target, path)[0], sources);
  onnx_io::save(model->module(), path, sources);
}

}  // namespace narrowcast
