#include "api/shards.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <unordered_set>

#include "api/judge.h"
#include "base/errors.h"
#include "reference/reference.h"

// A class that lists its fields travels as an array of them.
template <class T>
  requires requires(T value) { value.fields(); }
struct nlohmann::adl_serializer<T> {
  static void to_json(json& array, T value) {
    std::apply([&](const auto&... field) { (array.push_back(json(field)), ...); }, value.fields());
  }
  static void from_json(const json& array, T& value) {
    size_t index = 0;
    std::apply([&](auto&... field) { (array.at(index++).get_to(field), ...); }, value.fields());
  }
};

namespace narrowcast {
namespace {

using nlohmann::json;

// CBOR, which unlike JSON holds infinities.
template <class State>
std::string encode(const State& state) {
  std::string bytes;
  json::to_cbor(json::array({NARROWCAST_VERSION, state}), bytes);
  return bytes;
}

template <class State>
State decode(std::string_view bytes) {
  try {
    const json both = json::from_cbor(bytes);
    if (const std::string version = both.at(0); version != NARROWCAST_VERSION) {
      fail("a shard comes from narrowcast {}, but this is {}", printable(version),
           NARROWCAST_VERSION);
    }
    return both.at(1).get<State>();
  } catch (const json::exception&) {
    fail("these bytes are not a shard's results");
  }
}

void merge(Tally::State::Mode& mode, const Tally::State::Mode& later) {
  if (mode.details.size() != later.details.size()) fail("the tallies are of different models");
  mode.error.merge(later.error);
  for (size_t i = 0; i < mode.details.size(); ++i) mode.details[i].merge(later.details[i]);
}

}  // namespace

Tally::Tally(State state) : state_(std::make_shared<State>(std::move(state))) {}

Tally Tally::of(const Model& original, const Model& narrowed, const Samples& samples,
                const Judging& judging) {
  ThreadPool pool(judging.threads);
  return Tally(tally(original.fed_by(samples), narrowed.fed_by(samples), samples, judging, pool));
}

Tally Tally::from_bytes(std::string_view bytes) { return Tally(decode<State>(bytes)); }

std::string Tally::to_bytes() const { return encode(*state_); }

Tally Tally::merged(const Tally& later) const {
  State all = *state_;
  merge(all.strict, later.state_->strict);
  merge(all.fast, later.state_->fast);
  if (all.engines.size() != later.state_->engines.size())
    fail("the tallies are of different engines");
  for (size_t i = 0; i < all.engines.size(); ++i) merge(all.engines[i], later.state_->engines[i]);
  all.samples += later.state_->samples;
  all.work.merge(later.state_->work);
  all.expanded_work.merge(later.state_->expanded_work);
  for (const std::string& warning : later.state_->warnings) {
    if (std::ranges::count(all.warnings, warning) == 0) all.warnings.push_back(warning);
  }
  return Tally(std::move(all));
}

Verdict Tally::verdict(const Model& original, const Model& narrowed, const Judging& judging) const {
  return conclude(*state_, original, narrowed, judging);
}

Ranges::Ranges(State state) : state_(std::make_shared<State>(std::move(state))) {}

Ranges Ranges::of(const Model& model, const Samples& samples, const std::vector<size_t>& skipped,
                  const Judging& judging) {
  if (samples.is_stream()) fail("a stream's ranges cannot be gathered in shards");
  const ir::Module& module = model.module();
  ThreadPool pool(judging.threads);
  const std::unordered_set<size_t> repeats(skipped.begin(), skipped.end());
  State state;
  analysis::Calibration seen(module);
  const auto precise = reference::compile_precise(module);
  for (size_t index = 0; index < samples.size(); ++index) {
    progress_of(judging)("calibrating on the other samples", index, samples.size());
    const std::vector<Tensor> inputs = samples.load(index);
    if (repeats.contains(fingerprint_of(inputs))) continue;
    ++state.samples;
    with_context(samples.label(index), [&] { precise->run(inputs, pool, &seen); });
  }
  for (ir::ValueId id = 0; std::cmp_less(id, module.values.size()); ++id) {
    if (seen[id].reached && !module.constant(id))
      state.by_name[module.values[id].name].merge(seen[id]);
  }
  return Ranges(std::move(state));
}

Ranges Ranges::from_bytes(std::string_view bytes) { return Ranges(decode<State>(bytes)); }

std::string Ranges::to_bytes() const { return encode(*state_); }

Ranges Ranges::merged(const Ranges& other) const {
  State all = *state_;
  for (const auto& [name, statistics] : other.state_->by_name) all.by_name[name].merge(statistics);
  all.samples += other.samples();
  return Ranges(std::move(all));
}

size_t Ranges::samples() const { return state_->samples; }

std::vector<analysis::Statistics> ranges_from(const std::function<Ranges(const Model&)>& source,
                                              ir::Module module) {
  // Ids do not survive a file, but names do, if each value has its own.
  for (size_t id = 0; id < module.values.size(); ++id)
    module.values[id].name = fmt::format("#{}", id);
  for (size_t i = 0; i < module.outputs.size(); ++i)
    module.values[module.graph.outputs[i]].name = module.outputs[i].name;
  for (size_t i = 0; i < module.inputs.size(); ++i)
    module.values[module.graph.inputs[i]].name = module.inputs[i].name;
  const Model model(std::move(module), 0);
  Ranges::State seen = source(model).state();
  std::vector<analysis::Statistics> by_id;
  for (const ir::Value& value : model.module().values) by_id.push_back(seen.by_name[value.name]);
  return by_id;
}

}  // namespace narrowcast
