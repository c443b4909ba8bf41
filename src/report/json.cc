#include <nlohmann/json.hpp>

#include "narrowcast/report.h"
#include "report/page.h"

namespace narrowcast {
namespace {

// It writes an infinite number as null, so a figure that does not apply is left out instead.
using Json = nlohmann::ordered_json;

constexpr int kOneLine = -1;

std::string dump(const Json& object, int indent = 2) {
  return object.dump(indent, ' ', true, Json::error_handler_t::replace) + "\n";
}

Json errors_of(const ModeErrors& errors) {
  Json object{{"error", errors.worst()},
              {"strict_error", errors.strict},
              {"fast_error", errors.fast},
              {"set_by", errors.set_by}};
  if (errors.engine)
    object.update({{"engine_error", *errors.engine}, {"engine", errors.engine_name}});
  return object;
}

// A dimension is a size, a name, or null.
Json ports_of(const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const Port& port : ports) {
    Json shape = port.shape ? Json::array() : Json();
    for (const int64_t size : port.shape.value_or(Shape{})) {
      const size_t axis = shape.size();
      const bool named = axis < port.dimension_names.size() && !port.dimension_names[axis].empty();
      shape.push_back(size != kDynamic ? Json(size)
                      : named          ? Json(port.dimension_names[axis])
                                       : Json());
    }
    list.push_back({{"name", port.name}, {"type", name_of(port.dtype)}, {"shape", shape}});
  }
  return list;
}

Json object_of(const Verdict::Output& output) {
  const OutputDetails& details = output.details;
  Json object = errors_of(output.errors);
  object.update({{"max_absolute_error", details.max_absolute_error},
                 {"cosine", details.cosine},
                 {"worst_sample", details.worst_sample},
                 {"worst_sample_label", output.worst_sample_label},
                 {"worst_sample_error", details.worst_sample_error}});
  if (details.worst_channel) {
    object["worst_channel"] = *details.worst_channel;
    object["worst_channel_error"] = details.worst_channel_error;
  }
  if (details.top1_agreement) object["top1_agreement"] = *details.top1_agreement;
  return object;
}

Json object_of(const Verdict& verdict) {
  Json outputs = Json::object();
  for (const Verdict::Output& output : verdict.outputs) outputs[output.name] = object_of(output);
  Json object = errors_of(verdict.errors);
  object.update({{"budget", verdict.budget},
                 {"within_budget", verdict.within_budget()},
                 {"samples", verdict.samples},
                 {"bytes_before", verdict.original_bytes},
                 {"bytes_after", verdict.narrowed_bytes},
                 {"narrow_share", verdict.narrow_share},
                 {"warnings", verdict.warnings},
                 {"outputs", outputs}});
  return object;
}

Json list_of(const std::vector<Repair>& repairs) {
  Json list = Json::array();
  for (const Repair& repair : repairs) {
    list.push_back({{"tensor", repair.tensor}, {"description", repair.description}});
  }
  return list;
}

Json list_of(const std::vector<TradeOff>& plans) {
  Json list = Json::array();
  for (const TradeOff& plan : plans) {
    list.push_back({{"error", plan.error},
                    {"budget", plan.budget},
                    {"speedup", plan.speedup},
                    {"error_measured", plan.is_error_measured},
                    {"speed_measured", plan.is_speed_measured},
                    {"chosen", plan.is_chosen}});
  }
  return list;
}

Json blame_of(const NodeFinding& node) {
  return {{"tensor", node.tensor}, {"name", node.name},   {"op", node.op},
          {"module", node.module}, {"share", node.share}, {"cause", name_of(node.cause)},
          {"detail", node.detail}};
}

Json object_of(const NodeFinding& node) {
  Json object = blame_of(node);
  object.update({{"format", node.format},
                 {"reason", node.reason},
                 {"largest", node.largest},
                 {"smallest", node.smallest},
                 {"seconds_before", node.seconds_before},
                 {"seconds_after", node.seconds_after}});
  if (node.error) object["error"] = *node.error;
  return object;
}

Json object_of(const Explanation& explanation) {
  Json causes = Json::array();
  for (const size_t position : explanation.causes) {
    causes.push_back(blame_of(explanation.nodes.at(position)));
  }
  Json object = object_of(explanation.verdict);
  object.update({{"format", explanation.format},
                 {"causes", causes},
                 {"repairs", list_of(explanation.repairs)}});
  return object;
}

Json language_of(const Conversion::Language& language) {
  Json weights = Json::object();
  for (const auto& [bits, count] : language.weights_by_bits) weights[std::to_string(bits)] = count;
  return {{"weights_by_bits", weights},
          {"activations", language.activations},
          {"cache", language.cache},
          {"screen_bits", language.screen_bits}};
}

Json counts_of(const GenerationCounts& counts) {
  constexpr const char* kEndings[] = {"not_yet", "stop_token", "max_tokens", "context"};
  return {{"ending", kEndings[static_cast<size_t>(counts.ending)]},
          {"prompt_tokens", counts.prompt_tokens},
          {"reused_tokens", counts.reused_tokens},
          {"tokens", counts.tokens},
          {"steps", counts.steps}};
}

}  // namespace

std::string to_json(const Conversion& conversion) {
  Json object = errors_of(conversion.errors);
  object.update({{"budget", conversion.budget},
                 {"within_budget", conversion.within_budget()},
                 {"original_error", conversion.original_errors.worst()},
                 {"fitted_samples", conversion.fitted_samples},
                 {"held_out_samples", conversion.held_out_samples},
                 {"calibrating_samples", conversion.calibrating_samples},
                 {"warnings", conversion.warnings}});
  if (!conversion.model) {
    object["failure"] = conversion.failure;
    return dump(object);
  }
  Json wide = Json::array();
  for (const WideNode& node : conversion.narrowing.wide_nodes) {
    wide.push_back({{"tensor", node.tensor},
                    {"name", node.name},
                    {"op", node.op},
                    {"reason", node.reason},
                    {"narrow_weights", node.has_narrow_weights},
                    {"share", node.share}});
  }
  Json refusals = Json::object();
  for (const auto& [target, cause] : conversion.refusals) refusals[info_of(target).name] = cause;
  const auto& [engine, processor, threads] = conversion.timed_on;
  object.update({{"format", conversion.narrowing.format},
                 {"target", info_of(conversion.target).name},
                 {"timed_on", {{"engine", engine}, {"processor", processor}, {"threads", threads}}},
                 {"refusals", refusals},
                 {"clipping_nodes", conversion.narrowing.clipping_nodes},
                 {"bytes_before", conversion.before.bytes},
                 {"bytes_after", conversion.after.bytes},
                 {"seconds_before", conversion.before.seconds},
                 {"seconds_after", conversion.after.seconds},
                 {"margin", conversion.margin},
                 {"narrow_share", conversion.narrowing.narrow_share},
                 {"weight_share", conversion.narrowing.weight_share},
                 {"repairs", list_of(conversion.narrowing.repairs)},
                 {"wide_nodes", wide},
                 {"trade_offs", list_of(conversion.trade_offs)}});
  if (conversion.device) {
    for (const char* untimed : {"timed_on", "seconds_before", "seconds_after"})
      object.erase(untimed);
    object["multiply_adds"] = conversion.device->multiply_adds;
    if (const auto bytes = conversion.device->arena_bytes) object["arena_bytes"] = *bytes;
  }
  if (conversion.language) object["language"] = language_of(*conversion.language);
  return dump(object);
}

std::string to_json(const GenerationCounts& counts) { return dump(counts_of(counts)); }

std::string to_json(const Answer& answer) {
  Json object = counts_of(answer.counts);
  object.update({{"text", answer.text},
                 {"seconds_to_first_token", answer.seconds_to_first_token},
                 {"seconds", answer.seconds}});
  return dump(object);
}

std::string to_json(const Verdict& verdict) { return dump(object_of(verdict)); }

std::string to_json(const Compliance& compliance) {
  Json outputs = Json::object();
  double error = 0;
  for (const Compliance::Output& output : compliance.outputs) {
    error = std::max(error, output.error);
    outputs[output.name] = {{"node", output.node},
                            {"rule", output.rule},
                            {"elements", output.elements},
                            {"failures", output.failures},
                            {"worst_share", output.worst_share},
                            {"error", output.error},
                            {"fault", output.fault}};
  }
  return dump({{"error", error},
               {"budget", compliance.budget},
               {"within_budget", compliance.passes()},
               {"samples", compliance.samples},
               {"outputs", outputs}});
}

std::string to_json(const Explanation& explanation) { return dump(object_of(explanation)); }

std::string page_data(const Explanation& explanation, std::string_view title) {
  Json nodes = Json::array();
  for (const NodeFinding& node : explanation.nodes) nodes.push_back(object_of(node));
  Json object = object_of(explanation);
  object["title"] = title;
  object["timed_on"] = explanation.timed_on.describe();
  object["trade_offs"] = list_of(explanation.trade_offs);
  object["nodes"] = std::move(nodes);
  object["causes"] = explanation.causes;
  return dump(object, kOneLine);
}

std::string to_json(const Benchmark& benchmark) {
  Json profile = Json::array();
  for (const NodeTime& node : benchmark.profile) {
    profile.push_back({{"node", node.origin},
                       {"seconds", node.seconds},
                       {"limit", node.limit()},
                       {"share_of_limit", node.share_of_limit()},
                       {"reference_kernel", node.on_reference_kernel}});
  }
  return dump(
      {{"median_seconds", benchmark.median_seconds},
       {"fastest_seconds", benchmark.fastest_seconds},
       {"p90_seconds", benchmark.slow_seconds},
       {"runs", benchmark.runs},
       {"compile_seconds", benchmark.compile_seconds},
       {"threads", benchmark.threads},
       {"instruction_set", benchmark.instruction_set},
       {"inputs", ports_of(benchmark.inputs)},
       {"share_of_limit", benchmark.profile.empty() ? Json() : Json(benchmark.share_of_limit())},
       {"profile", profile}});
}

std::string to_json(const ModelSummary& summary) {
  Json weights = Json::object();
  for (const auto& [dtype, total] : summary.weights) {
    weights[name_of(dtype)] = {{"elements", total.elements}, {"bytes", total.bytes}};
  }
  Json object = {{"bytes", summary.bytes},
                 {"opset", summary.opset},
                 {"inputs", ports_of(summary.inputs)},
                 {"overridable", ports_of(summary.overridable)},
                 {"outputs", ports_of(summary.outputs)},
                 {"weights", weights},
                 {"operators", summary.operators}};
  if (!summary.tosa_version.empty()) {
    object.erase("opset");
    object.update(
        {{"tosa_version", summary.tosa_version}, {"variables", ports_of(summary.variables)}});
  }
  return dump(object);
}

std::string to_json(const KernelCheck& check) {
  Json problems = Json::array();
  for (const KernelResult& result : check.results) {
    Json& problem = problems.emplace_back(Json{{"arguments", result.arguments},
                                               {"state", name_of(result.state)},
                                               {"reason", result.reason},
                                               {"errors", result.errors},
                                               {"total", result.total}});
    if (!result.timing) continue;
    problem["operations"] = result.timing->operations;
    problem["fastest_seconds"] = result.timing->least_seconds;
    problem["mean_seconds"] = result.timing->mean_seconds;
  }
  return dump({{"instruction_set", check.instruction_set},
               {"tests", check.results.size()},
               {"failed", check.failures()},
               {"problems", problems}});
}

std::string to_json(const std::string& key, const std::vector<std::string>& names) {
  Json object;
  object[key] = names;
  return dump(object);
}

}  // namespace narrowcast
