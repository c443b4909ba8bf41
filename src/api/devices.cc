#include "api/devices.h"

#include <fmt/format.h>

#include <set>

#include "base/errors.h"
#include "base/files.h"
#include "integer/lower.h"
#include "integer/simplify.h"
#include "reference/reference.h"
#include "samples/links.h"
#include "search/pins.h"
#include "targets/c/program.h"
#include "targets/tosa/graph.h"
#include "targets/tosa/widths.h"

namespace narrowcast {

struct Conversion::Device::Plan {
  integer::Plan plan;
  /// Of the original's values, by id.
  std::vector<std::string> names;
};

namespace {

// By buffer: those that a kept node reads or writes.
std::vector<bool> pinned_buffers(const ir::Module& original, const integer::Network& network,
                                 const Request& request) {
  std::set<std::string_view> origins;
  std::set<ir::ValueId> results;
  ir::for_each_node(original.graph, [&](const ir::Node& node) {
    if (!search::is_pinned(original, node, request)) return;
    origins.insert(node.origin);
    results.insert(node.outputs.begin(), node.outputs.end());
  });
  std::vector<bool> pinned(network.buffers.size(), request.to == Format::kInt16);
  for (const integer::Layer& layer : network.layers) {
    const auto is_kept = [&](ir::ValueId id) { return results.contains(id); };
    if (std::ranges::any_of(network.buffers[layer.output].values, is_kept))
      pinned[layer.output] = true;
    if (!origins.contains(layer.origin)) continue;
    pinned[layer.output] = true;
    for (const integer::BufferId input : layer.inputs) pinned[input] = true;
  }
  return pinned;
}

// Why not even the narrowest plan fits the memory, or nothing.
std::string lack_of_memory(const integer::Network& network, const integer::Ranges& ranges,
                           const std::vector<bool>& pinned, int64_t memory) {
  std::vector bits(ranges.families.size(), 8);
  for (integer::BufferId id = 0; id < pinned.size(); ++id) {
    if (pinned[id]) bits[ranges.family_of[id]] = 16;
  }
  const int64_t least = targets::c::arena_bytes(network, choose_codes(ranges, bits));
  if (least <= memory) return {};
  return fmt::format("it needs at least {} bytes of memory, and the limit is {}", least, memory);
}

Narrowing describe(const ir::Module& original, const integer::Plan& plan,
                   const std::vector<bool>& pinned, const Request& request) {
  const integer::Network& network = plan.network;
  std::map<std::string_view, const ir::Node*> by_origin;
  ir::for_each_node(original.graph,
                    [&](const ir::Node& node) { by_origin.emplace(node.origin, &node); });
  Narrowing narrowing{.format = request.to == Format::kInt16 ? "int16" : "int8",
                      .narrow_share = 1,
                      .weight_share = 1};
  for (const Port& input : network.inputs) narrowing.clipping_nodes.push_back(input.name);
  std::map<const ir::Node*, size_t> listed;
  for (const integer::Layer& layer : network.layers) {
    const auto found = by_origin.find(layer.origin);
    if (found == by_origin.end() || layer.moves()) continue;
    const ir::Node& node = *found->second;
    const std::string& tensor = original.values[analysis::key_of(node)].name;
    const std::string& name = node.name.empty() ? tensor : node.name;
    if (std::ranges::count(narrowing.clipping_nodes, name) == 0)
      narrowing.clipping_nodes.push_back(name);
    const bool reads_wide = plan.codes[layer.inputs[0]].bits == 16;
    if (request.to == Format::kInt16 || (!reads_wide && plan.codes[layer.output].bits == 8))
      continue;
    const auto [entry, is_new] = listed.try_emplace(&node, narrowing.wide_nodes.size());
    if (is_new) {
      narrowing.wide_nodes.push_back({tensor, name, std::string(name_of(node.op)),
                                      pinned[layer.output] || pinned[layer.inputs[0]]
                                          ? "16-bit activations, as asked"
                                          : "16-bit activations, for the budget"});
    }
    if (!reads_wide || network.multiply_adds(layer) == 0) continue;
    const double share = static_cast<double>(network.multiply_adds(layer)) /
                         static_cast<double>(network.multiply_adds());
    narrowing.wide_nodes[entry->second].share += share;
    narrowing.narrow_share = std::max(narrowing.narrow_share - share, 0.0);
  }
  return narrowing;
}

}  // namespace

void check_device_request(const Request& request) {
  const std::string_view title = info_of(request.target).title;
  if (request.to != Format::kAuto && request.to != Format::kInt8 && request.to != Format::kInt16)
    fail("{} has no {}; expected one of auto, int8, int16", title, name_of(request.to));
  if (request.weights_only)
    fail("{} computes in integers, so it cannot narrow weights alone", title);
}

void check_integer_form(const Model& model) { integer::lower(integer::simplified(model.module())); }

void convert_for_device(const Model& model, const Samples& samples, const Request& request,
                        const search::SampleSplit& split, Conversion& result) {
  search::check_patterns(model.module(), request.keep);
  const ir::Module module = integer::simplified(model.module());
  const integer::Network network = integer::lower(module);
  const analysis::Calibration calibration =
      split.calibrate(module, search::SampleSplit::Values::kChanged);
  integer::LayerInputs inputs(module, split.pool());
  split.observe(*reference::compile_precise(module, reference::Sums::kSingle), split.for_repairs(),
                "studying inputs", inputs);
  const integer::Ranges ranges =
      find_ranges(network, calibration, inputs, links_of(samples, module.outputs));
  const std::vector<bool> pinned = pinned_buffers(model.module(), network, request);
  if (request.memory) result.failure = lack_of_memory(network, ranges, pinned, *request.memory);
  if (!result.failure.empty()) return;

  const auto fits = [&](const std::vector<integer::Codes>& codes) {
    return !request.memory || targets::c::arena_bytes(network, codes) <= *request.memory;
  };
  auto outcome =
      targets::choose_widths(module, network, ranges, split, {result.budget, pinned, fits});
  auto* found = std::get_if<targets::FoundPlan>(&outcome);
  if (!found) {
    result.failure = std::get<std::string>(outcome);
    return;
  }
  const auto kept = std::make_shared<Conversion::Device::Plan>(std::move(found->plan));
  for (const ir::Value& value : module.values) kept->names.push_back(value.name);
  Conversion::Device& device = result.device.emplace(
      Conversion::Device{.multiply_adds = network.multiply_adds(), .plan = kept});
  if (request.target == TargetId::kC) {
    const targets::c::Program program = targets::c::write_program(kept->plan, "model");
    result.after.bytes = program.constant_bytes;
    device.arena_bytes = program.arena_bytes;
  } else {
    result.after.bytes = std::ssize(targets::spell_in_tosa(kept->plan).bytes);
  }
  result.errors = found->errors;
  result.margin = found->margin;
  result.narrowing = describe(model.module(), kept->plan, pinned, request);
  result.model.emplace(targets::as_module(kept->plan), result.after.bytes);
}

std::vector<std::filesystem::path> output_files(TargetId target,
                                                const std::filesystem::path& path) {
  for (const TargetInfo& other : kTargets) {
    const bool has_ending = path.extension() == fmt::format(".{}", other.name);
    if (!other.is_integer || has_ending == (other.name == info_of(target).name)) continue;
    const std::string name = in_quotes(path.filename().string());
    if (!has_ending) fail("{} must end in .{}", name, other.name);
    fail("{0} is a name for {1}; to write that, convert for the target {2}", name, other.title,
         other.name);
  }
  if (!info_of(target).is_integer) return {path};
  if (target == TargetId::kTosa) return {path, tosa::scales_beside(path)};
  targets::c::check_name(path.stem().string());
  return {path, std::filesystem::path(path).replace_extension(".h")};
}

void save_for_device(const Conversion& conversion, const std::filesystem::path& path) {
  const std::vector<std::filesystem::path> files = output_files(conversion.target, path);
  for (const std::filesystem::path& file : files) check_writable(file, conversion.sources);
  const auto& [plan, names] = *conversion.device.value_or(Conversion::Device{}).plan;
  PendingFile main(files[0]);
  PendingFile companion(files[1]);
  if (conversion.target == TargetId::kC) {
    const targets::c::Program program = targets::c::write_program(plan, path.stem().string());
    main.append(program.source);
    companion.append(program.header);
  } else {
    const targets::TosaGraph graph = targets::spell_in_tosa(plan, names);
    main.append(graph.bytes);
    companion.append(to_json(graph.scales));
  }
  // Neither replaces an older file until both are on the disk.
  main.flush();
  companion.commit(files[1]);
  main.commit(files[0]);
}

Model with_real_ports(const Model& narrowed, const Model& original, bool shows_tensors) {
  const auto is_real = [](const Port& port) { return is_float(port.dtype); };
  if (!narrowed.module().is_tosa() || original.module().is_tosa() ||
      std::ranges::any_of(narrowed.outputs(), is_real) ||
      std::ranges::none_of(original.outputs(), is_real)) {
    return narrowed;
  }
  if (narrowed.files().empty())
    fail("an integer TOSA graph is judged with the scales beside it, so give its path");
  const std::filesystem::path file = tosa::scales_beside(narrowed.files()[0]);
  const MappedFile json = with_context("an integer TOSA graph needs its scales beside it",
                                       [&] { return map_file(file); });
  ir::Module module = with_context(printable(file.string()), [&] {
    tosa::Scales scales = tosa::parse_scales(json.bytes);
    if (scales.graph_crc32 != tosa::crc32_of(map_file(narrowed.files()[0]).bytes))
      fail("these are the scales of another graph");
    if (!shows_tensors) scales.tensors.clear();
    return tosa::with_real_values(narrowed.module(), scales, original.inputs());
  });
  module.metadata.files.push_back(file.string());
  return {std::move(module), narrowed.bytes()};
}

Model with_tensors_shown(const Conversion& conversion) {
  const auto& [plan, names] = *conversion.device.value_or(Conversion::Device{}).plan;
  return {targets::as_module(plan, names), conversion.after.bytes};
}

}  // namespace narrowcast
