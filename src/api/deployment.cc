#include "api/deployment.h"

#include <fmt/format.h>

#include "api/devices.h"
#include "api/engine_program.h"
#include "backends/cpu/compile.h"
#include "base/errors.h"
#include "base/processors.h"
#include "kernels/isa.h"
#include "passes/fixed_shapes.h"
#include "targets/onnx/dialect.h"
#include "targets/onnx/recipes.h"

namespace narrowcast {
namespace {

std::vector<Shape> shapes_of(const std::vector<Tensor>& tensors) {
  std::vector<Shape> shapes(tensors.size());
  std::ranges::transform(tensors, shapes.begin(), [](const Tensor& x) { return x.shape(); });
  return shapes;
}

// An input that was given one value throughout is then no longer read.
void fold_fixed_inputs(ir::Module& module, const Samples& samples) {
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    if (!samples.feeding().fixed.contains(module.inputs[i].name)) continue;
    ir::Value& value = module.values[module.graph.inputs[i]];
    module.graph.inputs[i] = module.add(value);
    value.constant = samples.load(0)[i];
    value.type.shape = value.constant.shape();
  }
}

}  // namespace

void check_target(const Request& request, const Judging& judging) {
  const TargetInfo& target = info_of(request.target);
  if (request.memory && request.target != TargetId::kC) fail("a limit on memory is only for C");
  if (request.memory.value_or(1) < 1)
    fail("the memory cannot be {} bytes", request.memory.value_or(1));
  if (target.is_integer) {
    if (!judging.engines.empty()) fail("a result for {} runs in no other engine", target.title);
    return check_device_request(request);
  }
  targets::onnx_recipes(request);
  if (target.is_run && judging.engines.empty()) {
    fail(
        "a file for {} is measured in it; give it as an engine, or install narrowcast and {} with "
        "pip, and use that command",
        target.title, target.name);
  }
}

Model shaped_for(TargetId target, const Model& model, const Samples& samples, ThreadPool& pool) {
  const bool is_integer = info_of(target).is_integer;
  if (!is_integer && !targets::dialect_of(target).needs_fixed_shapes) return model;
  const auto program = cpu::compile(model.module());
  std::vector<Shape> inputs;
  std::vector<Shape> outputs;
  const auto keep_same = [&](std::vector<Shape>& fixed, const std::vector<Tensor>& tensors,
                             const std::vector<Port>& ports, size_t sample) {
    if (sample == 0) fixed = shapes_of(tensors);
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i].shape() == fixed[i]) continue;
      fail("{} needs fixed shapes, but {} is {} for {} and {} for {}", info_of(target).title,
           in_quotes(ports[i].name), to_string(fixed[i]), samples.label(0),
           to_string(tensors[i].shape()), samples.label(sample));
    }
  };
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    const std::vector<Tensor> given = samples.load(sample);
    keep_same(inputs, given, model.inputs(), sample);
    const auto run = [&] { return program->run(given, pool); };
    keep_same(outputs, with_context(samples.label(sample), run), model.outputs(), sample);
  }
  ir::Module module = model.module();
  if (is_integer) fold_fixed_inputs(module, samples);
  with_context(fmt::format("with the fixed shapes that {} needs", info_of(target).title),
               [&] { passes::fix_shapes(module, inputs, outputs); });
  for (const ir::Node& node : module.graph.nodes) {
    if (!node.bodies.empty() && !is_integer)
      fail("{}: {} runs no branch or loop", node.origin, info_of(target).title);
  }
  return {std::move(module), model.bytes()};
}

bool gives_up(const Engine& engine, double error, double budget, const Engine& last,
              std::vector<std::string>& warnings) {
  // Errors add as squares, so this leaves narrowing half of the budget.
  constexpr double kMostOfBudget = 0.7;
  if (error <= kMostOfBudget * budget) return false;
  warnings.push_back(
      fmt::format("the original itself is {:.3g}% off in {}, so the budget holds only in {}",
                  100 * error, engine.name, last.name));
  return true;
}

std::vector<search::OtherEngine> usable_engines(const Judging& judging, const ir::Module& original,
                                                double budget, const search::SampleSplit& split,
                                                std::vector<std::string>& warnings) {
  std::vector<search::OtherEngine> usable;
  for (const Engine& engine : judging.engines) {
    const auto program = with_context(engine.name + " cannot run the original", [&] {
      auto loaded = load_in(engine, original);
      loaded->run(split.inputs(0), split.pool());
      return loaded;
    });
    const Engine& last = judging.engines.back();
    if (&engine != &last && gives_up(engine, split.judge(*program).error, budget, last, warnings))
      continue;
    usable.push_back(
        {engine.name, [&engine](ir::Module module) { return load_in(engine, std::move(module)); }});
  }
  return usable;
}

Conversion::Machine timing_machine(std::span<const search::OtherEngine> engines, int threads) {
  const bool is_other = !engines.empty() && engines[0].is_real;
  return {is_other ? engines[0].name : fmt::format("narrowcast ({})", kernels::instruction_set()),
          processor_name(), threads};
}

}  // namespace narrowcast
