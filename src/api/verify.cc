#include "narrowcast/verify.h"

#include "analysis/error_meter.h"
#include "base/errors.h"
#include "cpu/compile.h"
#include "reference/reference.h"
#include "samples/conform.h"

namespace narrowcast {
namespace {

// For each of `wanted`, its position among `offered`.
std::vector<size_t> match_ports(const std::vector<Port>& wanted, const std::vector<Port>& offered,
                                std::string_view complaint) {
  std::vector<size_t> positions;
  for (const Port& port : wanted) {
    const auto found = std::ranges::find(offered, port.name, &Port::name);
    if (found == offered.end()) {
      fail("{} {}; it has {}", complaint, in_quotes(port.name), list_names(offered));
    }
    positions.push_back(found - offered.begin());
  }
  return positions;
}

Format narrowest_format(const ir::Module& module) {
  bool has_int8 = false;
  bool has_bf16 = false;
  for (const ir::Value& value : module.values) {
    has_int8 |= value.constant && is_byte(value.type.dtype);
    has_bf16 |= value.type.dtype == DType::kBF16;
  }
  if (has_int8) return Format::kInt8;
  return has_bf16 ? Format::kBf16 : Format::kFp16;
}

// Some converters narrow a model's inputs too, and then that rounding is part of the error.
std::vector<Tensor> inputs_for(const std::vector<Port>& ports, const std::vector<size_t>& positions,
                               const std::vector<Tensor>& sample) {
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < ports.size(); ++i) {
    const Tensor& given = sample[positions[i]];
    if (!ports[i].admits(given.shape()) || is_float(given.dtype()) != is_float(ports[i].dtype)) {
      refuse_input(given, ports[i]);
    }
    inputs.push_back(given.contiguous(ports[i].dtype));
  }
  return inputs;
}

}  // namespace

Verdict verify(const Model& original, const Model& narrowed, const Samples& samples,
               const VerifyOptions& options) {
  const double budget =
      options.budget.value_or(default_budget(narrowest_format(narrowed.module())));
  if (!(budget >= 0)) fail("a budget cannot be {}", budget);
  const auto inputs =
      match_ports(narrowed.inputs(), original.inputs(), "the original has no input");
  const auto outputs =
      match_ports(original.outputs(), narrowed.outputs(), "the narrowed model has no output");
  ThreadPool pool(options.threads);
  const auto precise = reference::compile_precise(original.module());
  const std::array programs{reference::compile_strict(narrowed.module()),
                            cpu::compile(narrowed.module())};
  std::array<analysis::ModelError, 2> errors;
  for (size_t index = 0; index < samples.size(); ++index) {
    if (options.progress) options.progress("verifying", index, samples.size());
    const std::vector<Tensor> sample = samples.load(index);
    with_context(samples.label(index), [&] {
      const std::vector<Tensor> expected = precise->run(sample, pool);
      const std::vector<Tensor> given = inputs_for(narrowed.inputs(), inputs, sample);
      for (size_t mode = 0; mode < programs.size(); ++mode) {
        const std::vector<Tensor> results = programs[mode]->run(given, pool);
        std::vector<Tensor> matched(outputs.size());
        std::ranges::transform(outputs, matched.begin(), [&](size_t at) { return results[at]; });
        errors[mode].add(matched, expected);
      }
    });
  }
  const auto& [strict, fast] = errors;
  Verdict verdict{
      budget,          {strict.error(), fast.error()}, {}, samples.size(), original.bytes(),
      narrowed.bytes()};
  for (size_t i = 0; i < outputs.size(); ++i) {
    verdict.outputs.push_back(
        {original.outputs()[i].name, {strict.output_error(i), fast.output_error(i)}});
  }
  return verdict;
}

}  // namespace narrowcast
