#include "narrowcast/bench.h"

#include <random>
#include <set>

#include "analysis/profile.h"
#include "analysis/timing.h"
#include "backends/cpu/compile.h"
#include "base/errors.h"
#include "kernels/isa.h"
#include "samples/conform.h"

namespace narrowcast {
namespace {

Tensor made_up(const Port& port, const Shape& shape) {
  std::vector<double> values(shape.elements());
  if (is_float(port.dtype)) {
    std::mt19937 random;  // NOLINT(*-msc*, *-random-generator-seed): the same input every time.
    std::ranges::generate(values, [&] { return std::uniform_real_distribution()(random); });
  } else if (port.name.find("mask") != std::string::npos) {
    std::ranges::fill(values, 1);  // Other integers are zero, the one index that is always valid.
  }
  return Tensor::of(shape, values).contiguous(port.dtype);
}

}  // namespace

double Benchmark::share_of_limit() const {
  double least = 0;
  for (const NodeTime& node : profile) least += node.least_seconds();
  return least / median_seconds;
}

Benchmark bench(const Model& model, const Samples& samples, const BenchOptions& options) {
  const Model fed = model.fed_by(samples);
  const std::vector<Tensor> inputs = samples.load(0);
  ThreadPool pool(options.threads);
  Benchmark result{.instruction_set = kernels::instruction_set(), .threads = pool.size()};
  for (size_t i = 0; i < inputs.size(); ++i) {
    result.inputs.push_back({fed.inputs()[i].name, inputs[i].dtype(), inputs[i].shape()});
  }
  std::unique_ptr<runtime::Program> program;
  result.compile_seconds = analysis::time_once([&] { program = cpu::compile(fed.module()); });
  const std::function<void()> job = [&] { program->run(inputs, pool); };
  const std::vector<double> times = with_context(samples.label(0), [&] {
    return analysis::time_in_turn({&job, 1}, options.seconds, INT64_MAX)[0];
  });
  result.runs = times.size();
  result.median_seconds = analysis::median(times);
  result.fastest_seconds = times.front();
  result.slow_seconds = times[times.size() * 9 / 10];
  if (options.profile) {
    analysis::Profiler profiler;
    const size_t runs = (times.size() / 2) + 1;
    for (size_t run = 0; run < runs; ++run) program->run(inputs, pool, &profiler);
    result.profile = profiler.against_limits(runs, pool);
  }
  return result;
}

Samples timing_sample(const Model& model, const std::map<std::string, int64_t>& sizes) {
  require_tensors(model.inputs(), "input");
  NamedTensors sample;
  std::set<std::string> used;
  for (const Port& port : model.inputs()) {
    if (!port.shape) fail("input {} has no declared shape, so give a sample", in_quotes(port.name));
    Shape shape = *port.shape;
    for (int64_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != kDynamic) continue;
      const auto given = sizes.find(*used.insert(port.dimension_names[axis]).first);
      shape[axis] = given != sizes.end() ? given->second : axis == 0 ? 1 : 128;
      if (shape[axis] < 0) fail("a dimension cannot have size {}", shape[axis]);
    }
    sample[port.name] = made_up(port, shape);
  }
  for (const auto& [name, size] : sizes) {
    if (!used.contains(name)) fail("no input has a dynamic dimension {}", in_quotes(name));
  }
  return Samples::of({sample}, model.inputs());
}

}  // namespace narrowcast
