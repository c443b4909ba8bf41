#include "narrowcast/convert.h"

#include <fmt/format.h>

#include "analysis/calibration.h"
#include "analysis/timing.h"
#include "base/errors.h"
#include "cpu/compile.h"
#include "ops/registry.h"
#include "planner/narrow.h"

namespace narrowcast {
namespace {

struct Candidate {
  std::string format;
  planner::Narrowed narrowed;
  Conversion::Cost cost;
};

std::vector<std::pair<std::string, DType>> formats_to_try(Format to) {
  if (to == Format::kFp16) return {{"fp16", DType::kF16}};
  if (to == Format::kBf16) return {{"bf16", DType::kBF16}};
  if (to == Format::kInt8) return {{"int8", DType::kI8}};
  return {{"fp16", DType::kF16}, {"int8", DType::kI8}};
}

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

std::vector<std::string> sample_warnings(size_t count) {
  constexpr size_t kFewestTrusted = 16;
  if (count == 1) {
    return {
        "one sample is too few to trust: none could be held out, so the error was measured on "
        "the sample that the model was fitted to"};
  }
  if (count >= kFewestTrusted) return {};
  return {fmt::format("{} samples are too few to trust the error on new data; give at least {}",
                      count, kFewestTrusted)};
}

// Sets the time of the original, which is `before`, and of each candidate.
void time_all(const Model& model, const Samples& samples, ThreadPool& pool,
              Conversion::Cost& before, std::vector<Candidate>& candidates) {
  constexpr double kSeconds = 0.3;
  const std::vector<Tensor> inputs = samples.load(0);
  std::vector<std::function<void()>> jobs;
  const auto add_job = [&](const ir::Module& module) {
    jobs.emplace_back(
        [&, program = std::shared_ptr(cpu::compile(module))] { program->run(inputs, pool); });
  };
  add_job(model.module());
  for (const Candidate& candidate : candidates) add_job(candidate.narrowed.module);
  const auto times = analysis::time_in_turn(jobs, kSeconds);
  before.seconds = analysis::median(times[0]);
  for (size_t i = 0; i < candidates.size(); ++i) {
    candidates[i].cost.seconds = analysis::median(times[i + 1]);
  }
}

Candidate& best_of(std::vector<Candidate>& candidates, Goal goal) {
  // Times this close are a tie, which the smaller file wins.
  constexpr double kTie = 1.03;
  double fastest = candidates[0].cost.seconds;
  for (const Candidate& candidate : candidates) fastest = std::min(fastest, candidate.cost.seconds);
  return *std::ranges::min_element(candidates, {}, [&](const Candidate& candidate) {
    return std::pair(goal == Goal::kSpeed && candidate.cost.seconds > kTie * fastest,
                     candidate.cost.bytes);
  });
}

void adopt(Candidate& candidate, Conversion& result) {
  result.format = candidate.format;
  result.errors = candidate.narrowed.errors;
  result.after = candidate.cost;
  result.narrow_share = candidate.narrowed.narrow_share;
  result.wide_nodes = std::move(candidate.narrowed.wide_nodes);
  result.model.emplace(std::move(candidate.narrowed.module), candidate.cost.bytes);
}

}  // namespace

Conversion convert(const Model& model, const Samples& samples, const ConvertOptions& options) {
  const Progress progress = options.progress ? options.progress : [](auto...) {};
  const double budget = options.budget.value_or(default_budget(options.to));
  if (!(budget >= 0)) fail("a budget cannot be {}", budget);
  refuse_broken_weights(model.module());
  ThreadPool pool(options.threads);
  const planner::Trials trials(model.module(), samples, pool, progress);

  Conversion result{.budget = budget,
                    .fitted_samples = trials.fitting().size(),
                    .held_out_samples = samples.size() - trials.fitting().size(),
                    .before = {model.bytes()},
                    .warnings = sample_warnings(samples.size())};
  result.errors = result.original_errors = planner::measure_held_out(model.module(), trials);
  if (result.errors.worst() > budget) {
    result.failure = fmt::format("the original's own error, {:.3g}%, is over the budget of {:g}%",
                                 100 * result.errors.worst(), 100 * budget);
    return result;
  }

  std::vector<Candidate> candidates;
  for (const auto& [name, dtype] : formats_to_try(options.to)) {
    if (auto narrowed = planner::narrow(model.module(), dtype, budget, trials, progress)) {
      const Conversion::Cost cost{narrowed->bytes};
      candidates.push_back({name, std::move(*narrowed), cost});
    } else if (options.to != Format::kAuto) {
      result.failure =
          fmt::format("no node can be narrowed to {} within {:g}%", name, 100 * budget);
      return result;
    }
  }
  progress("timing", 0, 0);
  time_all(model, samples, pool, result.before, candidates);
  if (options.to == Format::kAuto) {
    candidates.push_back(
        {"fp32", {.module = model.module(), .errors = result.errors}, result.before});
  }
  adopt(best_of(candidates, options.goal), result);
  return result;
}

void Conversion::save(const std::filesystem::path& path) const {
  if (!model) fail("there is no model to save: {}", failure);
  model->save(path);
}

}  // namespace narrowcast
