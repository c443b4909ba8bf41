#include <nlohmann/json.hpp>

#include "narrowcast/report.h"

namespace narrowcast {
namespace {

// It writes an infinite number as null.
using Json = nlohmann::ordered_json;

std::string dump(const Json& object) {
  return object.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

Json errors_of(const ModeErrors& errors) {
  return {{"error", errors.worst()}, {"strict_error", errors.strict}, {"fast_error", errors.fast}};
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

}  // namespace

std::string to_json(const Conversion& conversion) {
  Json object = errors_of(conversion.errors);
  object.update({{"budget", conversion.budget},
                 {"within_budget", conversion.within_budget()},
                 {"original_error", conversion.original_errors.worst()},
                 {"fitted_samples", conversion.fitted_samples},
                 {"held_out_samples", conversion.held_out_samples},
                 {"warnings", conversion.warnings}});
  if (!conversion.model) {
    object["failure"] = conversion.failure;
    return dump(object);
  }
  Json wide = Json::array();
  for (const WideNode& node : conversion.wide_nodes) {
    wide.push_back({{"name", node.name},
                    {"op", node.op},
                    {"reason", node.reason},
                    {"narrow_weights", node.has_narrow_weights},
                    {"share", node.share}});
  }
  object.update({{"format", conversion.format},
                 {"bytes_before", conversion.before.bytes},
                 {"bytes_after", conversion.after.bytes},
                 {"seconds_before", conversion.before.seconds},
                 {"seconds_after", conversion.after.seconds},
                 {"narrow_share", conversion.narrow_share},
                 {"wide_nodes", wide}});
  return dump(object);
}

std::string to_json(const Verdict& verdict) {
  Json outputs = Json::object();
  for (const Verdict::Output& output : verdict.outputs)
    outputs[output.name] = errors_of(output.errors);
  Json object = errors_of(verdict.errors);
  object.update({{"budget", verdict.budget},
                 {"within_budget", verdict.within_budget()},
                 {"samples", verdict.samples},
                 {"bytes_before", verdict.original_bytes},
                 {"bytes_after", verdict.narrowed_bytes},
                 {"outputs", outputs}});
  return dump(object);
}

std::string to_json(const Benchmark& benchmark) {
  Json profile = Json::array();
  for (const Benchmark::Node& node : benchmark.profile) {
    profile.push_back({{"node", node.origin}, {"seconds", node.seconds}});
  }
  return dump({{"median_seconds", benchmark.median_seconds},
               {"fastest_seconds", benchmark.fastest_seconds},
               {"p90_seconds", benchmark.slow_seconds},
               {"runs", benchmark.runs},
               {"compile_seconds", benchmark.compile_seconds},
               {"threads", benchmark.threads},
               {"instruction_set", benchmark.instruction_set},
               {"inputs", ports_of(benchmark.inputs)},
               {"profile", profile}});
}

std::string to_json(const ModelSummary& summary) {
  Json weights = Json::object();
  for (const auto& [dtype, total] : summary.weights) {
    weights[name_of(dtype)] = {{"elements", total.elements}, {"bytes", total.bytes}};
  }
  return dump({{"bytes", summary.bytes},
               {"opset", summary.opset},
               {"inputs", ports_of(summary.inputs)},
               {"outputs", ports_of(summary.outputs)},
               {"weights", weights},
               {"operators", summary.operators}});
}

std::string to_json(const std::string& key, const std::vector<std::string>& names) {
  Json object;
  object[key] = names;
  return dump(object);
}

}  // namespace narrowcast
