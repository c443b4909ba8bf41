#include "narrowcast/explain.h"

#include "analysis/counterparts.h"
#include "analysis/node_times.h"
#include "api/deployment.h"
#include "api/devices.h"
#include "api/judge.h"
#include "base/errors.h"
#include "onnx_io/onnx_io.h"
#include "ops/registry.h"
#include "rewrite/expand.h"
#include "samples/links.h"
#include "search/narrow.h"
#include "targets/onnx/onnx_target.h"

namespace narrowcast {
namespace {

int64_t weight_bytes(const Model& model) {
  int64_t bytes = 0;
  for (const auto& [dtype, weights] : model.summary().weights) bytes += weights.bytes;
  return bytes;
}

ir::Module narrow_every_node(const ir::Module& module, Format format,
                             const search::SampleSplit& split) {
  const targets::OnnxTarget target(targets::onnx_recipes({.to = format}), nullptr);
  return search::narrow_naively(module, split, target);
}

// The result cannot be written, so its size is the original's, less what its weights save.
Model narrow_tosa(const Model& original, Format format, const search::SampleSplit& split) {
  ir::Module module = original.module();
  if (format != Format::kFp16 && format != Format::kBf16) {
    // The quantiser knows the core products, with weights in their own layout.
    expand(module, [&](const ir::Node& node) {
      return ops::definition(node.op).role != ops::Role::kProduct ||
             !is_float(module.dtype(node.input(0)));
    });
  }
  module = narrow_every_node(module, format, split);
  const int64_t saved = weight_bytes(original) - weight_bytes(Model(module, 0));
  return {std::move(module), original.bytes() - saved};
}

}  // namespace

Explanation explain(const Model& model, const Model& other, const Samples& samples,
                    const Judging& judging) {
  const Model original = model.fed_by(samples);
  const Model narrowed = with_real_ports(other, original, true).fed_by(samples);
  constexpr double kLeastShare = 0.005;
  constexpr size_t kFewestCauses = 5;
  ThreadPool pool(judging.threads);
  Observations observations{analysis::Calibration(original.module())};
  const Tally::State totals = tally(original, narrowed, samples, judging, pool, &observations);
  Explanation explanation{conclude(totals, original, narrowed, judging),
                          std::string(format_name(analysis::narrowest_type(narrowed.module())))};
  explanation.sources = source_files(std::array{original, narrowed}, samples);
  analysis::Loss loss(judging.metric, original.module(), samples.is_stream());
  for (const analysis::TracedSample& sample : observations.worst)
    loss.learn_outputs(sample.reference);
  std::vector<NodeFinding>& nodes = explanation.nodes;
  nodes = analysis::attribute_error(original.module(), narrowed.module(), observations.ranges,
                                    observations.worst, links_of(samples, original.outputs()), loss,
                                    totals.strict.error, pool, progress_of(judging));
  if (!observations.worst.empty()) {
    const analysis::TracedSample& sample = observations.worst[0];
    const ir::Module& wide = original.module();
    auto before = analysis::time_user_nodes(wide, wide, sample.original_inputs, pool);
    auto after = analysis::time_user_nodes(wide, narrowed.module(), sample.narrowed_inputs, pool);
    for (NodeFinding& node : nodes) {
      node.seconds_before = before[node.tensor];
      node.seconds_after = after[node.tensor];
    }
  }
  explanation.timed_on = timing_machine({}, pool.size());
  std::vector<size_t>& causes = explanation.causes;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (!nodes[i].detail.empty()) causes.push_back(i);
  }
  std::ranges::stable_sort(causes, std::greater{}, [&](size_t i) { return nodes[i].share; });
  while (causes.size() > kFewestCauses && nodes[causes.back()].share < kLeastShare)
    causes.pop_back();
  return explanation;
}

Explanation explain(const Model& model, Format format, const Samples& samples, Judging judging) {
  const Model original = model.fed_by(samples);
  if (format == Format::kAuto) fail("name a format to explain; auto is a search among them");
  judging.budget = budget_of(judging, format);
  const Progress progress = progress_of(judging);
  ThreadPool pool(judging.threads);
  const search::SampleSplit split(original.module(), samples, {}, pool, progress);
  if (original.module().is_tosa())
    return explain(original, narrow_tosa(original, format, split), samples, judging);
  ir::Module module = narrow_every_node(original.module(), format, split);
  const int64_t bytes = onnx_io::read_back(module).second;
  return explain(original, Model(std::move(module), bytes), samples, judging);
}

Explanation explain(const Model& original, const Conversion& conversion, const Samples& samples,
                    Judging judging) {
  if (!conversion.model) fail("there is no model to explain: {}", conversion.failure);
  judging.budget = judging.budget.value_or(conversion.budget);
  // Some settings of the engine may have been given up, and its error is known.
  judging.engines.clear();
  Explanation explanation =
      explain(original, conversion.device ? with_tensors_shown(conversion) : *conversion.model,
              samples, judging);
  explanation.verdict.errors.engine = conversion.errors.engine;
  explanation.verdict.errors.engine_name = conversion.errors.engine_name;
  explanation.repairs = conversion.narrowing.repairs;
  explanation.trade_offs = conversion.trade_offs;
  std::map<std::string_view, std::string_view> reasons;
  for (const WideNode& node : conversion.narrowing.wide_nodes) reasons[node.tensor] = node.reason;
  for (NodeFinding& node : explanation.nodes) node.reason = reasons[node.tensor];
  return explanation;
}

}  // namespace narrowcast
