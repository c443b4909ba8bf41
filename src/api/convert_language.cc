#include "narrowcast/convert_language.h"

#include <fmt/format.h>

#include "analysis/timing.h"
#include "api/deployment.h"
#include "api/judge.h"
#include "api/steps.h"
#include "base/errors.h"
#include "language/convert/passages.h"
#include "language/convert/width_search.h"
#include "language/folder.h"
#include "language/ports.h"

namespace narrowcast {
namespace {

using language::Arithmetic;
using language::Decoder;

constexpr std::string_view kBudgetProperty = "narrowcast.budget";

// The model in a folder, and what a generator makes of it.
struct LanguageModel {
  explicit LanguageModel(const std::filesystem::path& folder)
      : file(language::model_file(folder)),
        context(language::read_configuration(folder).context),
        model(Model::load(file)) {}

  // Of the model itself, or of one that was made from it.
  ir::Module token_graph(const ir::Module& module) const {
    return with_context(printable(file.string()),
                        [&] { return language::token_graph(module, context); });
  }

  std::filesystem::path file;
  int64_t context;
  Model model;
};

int64_t vocabulary_of(const ir::Module& token_graph) {
  return token_graph.shape(token_graph.graph.outputs[0]).value_or(Shape{}).elements();
}

double budget_to_verify(const Judging& judging, const Model& model) {
  const auto properties = model.metadata().properties;
  const auto recorded = properties.find(std::string(kBudgetProperty));
  if (judging.budget || recorded == properties.end()) return budget_of(judging, format_of(model));
  return parse_budget(recorded->second);
}

ir::Module with_only_logits(ir::Module module) {
  language::keep_only_logits(module);
  return module;
}

Metric language_metric_of(const Judging& judging) {
  if (!judging.engines.empty())
    fail("a language model is measured in narrowcast's generator, and no other engine");
  return judging.metric ? judging.metric : parse_metric("kl");
}

double seconds_for_a_token(Decoder& decoder, const Tokens& text) {
  constexpr size_t kSteps = 12;
  const auto step = [&] {
    decoder.run(std::span(text).first(std::min(kSteps, text.size())), 1, [](const Tensor&) {});
  };
  const std::function<void()> job = step;
  return analysis::median(analysis::time_in_turn({&job, 1}, 0.3, 50)[0]);
}

std::vector<std::string> warn_of_little_text(std::span<const Tokens> passages) {
  constexpr size_t kFewestTrusted = 16;
  constexpr int64_t kFewestTokens = 2048;
  const int64_t tokens = language::count_tokens(passages);
  if (passages.size() >= kFewestTrusted && tokens >= kFewestTokens) return {};
  return {
      fmt::format("{} tokens in {} passages are too little to trust the error on new text; give at "
                  "least {} in {}",
                  tokens, passages.size(), kFewestTokens, kFewestTrusted)};
}

language::Importance importance_of(const language::Matrices& matrices, const ir::Module& scored,
                                   std::span<const Tokens> passages, ThreadPool& pool,
                                   const Progress& progress) {
  ir::ValueIds results;
  for (const language::Matrix& matrix : matrices.all) {
    for (const ir::ValueId result : {matrix.product, matrix.lookup}) {
      if (result != ir::kAbsent) results.push_back(result);
    }
  }
  return language::find_importance(scored, results, passages, pool, progress);
}

void describe(const language::Matrices& matrices, const language::Trial& trial,
              Conversion::Language& details, Narrowing& narrowing) {
  int64_t narrow = 0;
  for (size_t i = 0; i < matrices.all.size(); ++i) {
    details.weights_by_bits[trial.widths[i]] += matrices.all[i].weights.size();
    narrow += matrices.all[i].weights.size();
  }
  details.activations = trial.arithmetic.rounds_rows ? "int8" : "fp32";
  details.cache = format_name(trial.arithmetic.cache);
  details.screen_bits = trial.arithmetic.screen_bits;
  narrowing.format = details.weights_by_bits.begin()->first < 8 ? "int4" : "int8";
  narrowing.weight_share = static_cast<double>(narrow) / static_cast<double>(matrices.weights);
  narrowing.wide_nodes = matrices.kept;
  narrowing.narrow_share = trial.arithmetic.rounds_rows ? 1 : 0;
  for (const WideNode& node : matrices.kept)
    narrowing.narrow_share = std::max(narrowing.narrow_share - node.share, 0.0);
}

}  // namespace

Metric parse_language_metric(std::string_view name) {
  if (Metric metric = parse_metric(name)) return metric;
  return [](analysis::Outputs got, analysis::Outputs reference) {
    return analysis::Loss().measure(got, reference).error();
  };
}

void check_language_output(const std::filesystem::path& folder) {
  language::check_folder_writable(folder);
}

Conversion convert_language_model(const std::filesystem::path& folder,
                                  std::span<const Tokens> texts, const Request& request,
                                  const Judging& judging) {
  if (request.to != Format::kAuto && request.to != Format::kInt4 && request.to != Format::kInt8)
    fail("a language model converts to int4, int8 or auto, but not to {}", name_of(request.to));
  if (request.target != TargetId::kNarrowcast)
    fail("a language model is written for narrowcast's generator, and takes no other target");
  const Metric metric = language_metric_of(judging);
  const Progress progress = in_steps(progress_of(judging), kLanguageSteps);
  ThreadPool pool(judging.threads);
  const LanguageModel original(folder);
  const language::Matrices matrices = with_context(printable(original.file.string()), [&] {
    return language::Matrices(original.model.module(), request);
  });
  ir::Module graph = original.token_graph(matrices.module);
  const std::vector<Tokens> passages =
      language::passages_of(texts, original.context, vocabulary_of(graph));
  const language::PassageSplit split(passages, original.context);
  Conversion result{.budget = budget_of(judging, request.to),
                    .errors = {INFINITY, INFINITY},
                    .fitted_samples = passages.size() - split.held_out_count,
                    .held_out_samples = split.held_out_count,
                    .before = {original.model.bytes()},
                    .timed_on = timing_machine({}, pool.size()),
                    .warnings = warn_of_little_text(passages),
                    .language = {{language::read_other_files(folder)}}};

  if (split.held_out_count == 0)
    result.warnings.emplace_back(
        "no text could be held out, so the error is that on the fitted text");

  const language::Judge judge(with_only_logits(original.model.module()), split.held_out, metric,
                              pool, progress);
  const language::Importance importance =
      importance_of(matrices, with_only_logits(matrices.module), split.fitted, pool, progress);
  std::vector<language::RowStatistics> statistics;
  {
    Decoder wide(std::move(graph), {}, pool);
    result.original_errors.fast = judge.measure(wide, 1).error;
    result.before.seconds = seconds_for_a_token(wide, passages[0]);
    if (result.original_errors.fast > result.budget) {
      result.failure = fmt::format(
          "the original's own error in a generator, {:.3g}, is over the "
          "budget of {:g}",
          result.original_errors.fast, result.budget);
      return result;
    }
    statistics = language::calibrate(wide, matrices, split.fitted, pool, progress);
  }
  language::Rounder rounder(matrices, std::move(statistics), importance, pool, progress);
  language::Trial trial =
      language::WidthSearch(matrices, rounder, judge, original.context, pool, progress)
          .run(request, result.budget);

  progress("checking the file", 0, 0);
  graph = original.token_graph(trial.module);
  const double as_written = [&] {
    Decoder exact(graph, {}, pool);
    return judge.measure(exact).error;
  }();
  const double worst = std::max(trial.measured.bound, as_written);
  if (worst > result.budget) {
    result.failure =
        fmt::format("{}, the error on new text may be {:.3g}, which is over the budget of {:g}",
                    trial.measured.bound > result.budget ? "even with 8 bits for every weight"
                                                         : "in other runtimes",
                    worst, result.budget);
    return result;
  }
  Decoder narrowed(std::move(graph), trial.arithmetic, pool);
  result.errors = {as_written, trial.measured.error};
  result.margin = trial.measured.error > 0 ? trial.measured.bound / trial.measured.error : 1;
  result.after = {trial.bytes, seconds_for_a_token(narrowed, passages[0])};
  describe(matrices, trial, result.language.value(), result.narrowing);
  auto& properties = trial.module.metadata.properties;
  std::erase_if(properties, [](const auto& entry) { return entry.first == kBudgetProperty; });
  properties.emplace_back(kBudgetProperty, fmt::to_string(100 * result.budget) + "%");
  trial.module.metadata.files = original.model.files();
  result.model.emplace(std::move(trial.module), trial.bytes);
  return result;
}

Verdict verify_language_model(const std::filesystem::path& original,
                              const std::filesystem::path& narrowed, std::span<const Tokens> texts,
                              const Judging& judging) {
  const Metric metric = language_metric_of(judging);
  ThreadPool pool(judging.threads);
  const LanguageModel first(original);
  const LanguageModel second = narrowed == original ? first : LanguageModel(narrowed);
  const ir::Module graph = second.token_graph(second.model.module());
  const int64_t vocabulary = vocabulary_of(first.token_graph(first.model.module()));
  if (vocabulary_of(graph) != vocabulary)
    fail("the two models have vocabularies of {} and {} tokens", vocabulary, vocabulary_of(graph));
  const std::vector<Tokens> passages =
      language::passages_of(texts, std::min(first.context, second.context), vocabulary);
  const language::Judge judge(with_only_logits(first.model.module()), passages, metric, pool,
                              progress_of(judging));
  const auto error_with = [&](const Arithmetic& arithmetic) {
    Decoder decoder(graph, arithmetic, pool);
    return judge.measure(decoder).error;
  };
  const Arithmetic arithmetic = Arithmetic::read(second.model.module().metadata);
  return {.budget = budget_to_verify(judging, second.model),
          .errors = {error_with({}), error_with(arithmetic)},
          .samples = passages.size(),
          .original_bytes = first.model.bytes(),
          .narrowed_bytes = second.model.bytes(),
          .narrow_share = arithmetic.rounds_rows ? 1.0 : 0.0,
          .warnings = warn_of_little_text(passages)};
}

}  // namespace narrowcast
