#include "targets/c/program.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/errors.h"
#include "targets/c/kernel_text.h"
#include "targets/c/layers.h"
#include "targets/c/text.h"

namespace narrowcast::targets::c {
namespace {

// Each needs only those before it.
constexpr std::string_view kKernelFiles[] = {"common",    "edges",   "window",     "convolution",
                                             "depthwise", "pool",    "arithmetic", "interpolation",
                                             "table",     "softmax", "copy"};

std::string upper_case(std::string text) {
  std::ranges::transform(text, text.begin(),
                         [](char c) { return c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c; });
  return text;
}

// An input or an output, as the entry points take it.
struct Parameter {
  std::string name;
  const Port* port;
  const Codes* codes;
  bool is_input;

  std::string declaration(bool as_codes) const {
    return fmt::format("{}{}* {}", is_input ? "const " : "",
                       type_name(as_codes ? codes->dtype() : port->dtype), name);
  }
};

class ProgramWriter {
 public:
  ProgramWriter(const integer::Plan& plan, std::string_view name)
      : network_(plan.network),
        file_(name),
        prefix_(name),
        schedule_(make_schedule(network_, plan.codes)),
        arena_(plan_arena(network_, schedule_)),
        layers_(write_layers(plan, schedule_, arena_)) {
    std::ranges::replace_if(prefix_, [](char c) { return c == '-' || c == '.'; }, '_');
    for (const bool is_input : {true, false}) {
      const std::vector<Port>& ports = is_input ? network_.inputs : network_.outputs;
      for (size_t i = 0; i < ports.size(); ++i) {
        const BufferId buffer =
            is_input ? network_.buffer_of_input(i) : network_.buffer_of_output(i);
        parameters_.push_back({fmt::format("{}{}", is_input ? "input" : "output",
                                           ports.size() > 1 ? fmt::format("_{}", i) : ""),
                               &ports[i], &plan.codes[buffer], is_input});
      }
    }
  }

  Program run() const { return {header(), source(), layers_.constant_bytes, arena_.bytes}; }

 private:
  std::span<const Parameter> inputs() const {
    return std::span(parameters_).first(network_.inputs.size());
  }
  std::span<const Parameter> outputs() const {
    return std::span(parameters_).subspan(network_.inputs.size());
  }
  std::string macro(const Parameter& parameter) const {
    return upper_case(prefix_ + "_" + parameter.name);
  }

  std::string signature(bool as_codes) const {
    std::vector<std::string> declarations;
    declarations.reserve(parameters_.size());
    for (const Parameter& parameter : parameters_)
      declarations.push_back(parameter.declaration(as_codes));
    return fmt::format("void {}_run{}({})", prefix_, as_codes ? "_int" : "",
                       fmt::join(declarations, ", "));
  }

  std::string header() const {
    std::string ports;
    for (const Parameter& parameter : parameters_) {
      const Shape shape = parameter.port->shape.value_or(Shape{});
      ports += fmt::format(
          "\n/* '{1}', {2}, in row-major order */\n#define {0}_SIZE {3}\n#define {0}_BITS "
          "{4}\n#define {0}_SCALE {5}\n"
          "#define {0}_ZERO_POINT ({6})\n",
          macro(parameter), in_comment(parameter.port->name), to_string(shape), shape.elements(),
          parameter.codes->bits, float_literal(parameter.codes->scale),
          parameter.codes->zero_point);
    }
    return fmt::format(R"(/* A neural network in integers, written by narrowcast. */
#ifndef {0}_NARROWCAST_H
#define {0}_NARROWCAST_H

#include <stdint.h>

/* All its working memory. That is one static array, so only one run can be under way at a time. */
#define {0}_ARENA_BYTES {1}
{2}
#ifdef __cplusplus
extern "C" {{
#endif

/* Inputs are read before any output is written, so a state may be passed as both. */
{3};

/* The same on codes, with no floats: value = (code - ZERO_POINT) * SCALE. */
{4};

#ifdef __cplusplus
}}
#endif

#endif
)",
                       upper_case(prefix_), arena_.bytes, ports, signature(false), signature(true));
  }

  std::string call(size_t index, std::string_view argument) const {
    const auto* input = network_.layers[index].as<integer::Input>();
    return input ? fmt::format("read_{0}(input_{0}, {1})", input->port, argument)
                 : fmt::format("layer_{}({})", index, argument);
  }

  std::string statements(const Band& band, std::string_view indent) const {
    const Step& first = band.steps[0];
    const Layer& layer = network_.layers[first.layer];
    if (band.steps.size() == 1 && first.lines == 1) {
      const bool takes_round =
          layer.loop && (layer.as<integer::Slice>() || layer.as<integer::Stack>());
      return fmt::format("{}{};\n", indent, call(first.layer, takes_round ? "turn" : "0"));
    }
    if (band.steps.size() == 1)
      return fmt::format("{}for (int y = 0; y < {}; ++y) {};\n", indent, first.lines,
                         call(first.layer, "y"));
    std::string text = fmt::format("  for (int tick = 0; tick < {}; ++tick) {{\n", band.ticks());
    for (const Step& step : band.steps)
      text += fmt::format("    AT_TICK({}, {}, {}, {});\n", step.lag, step.period, step.lines,
                          call(step.layer, "y"));
    return text + "  }\n";
  }

  std::string run_function() const {
    std::vector<std::string> parameters;
    for (size_t i = 0; i < inputs().size(); ++i)
      parameters.push_back(fmt::format("Reader* read_{0}, const void* input_{0}", i));
    std::string text = fmt::format("\nstatic void run({}) {{\n", fmt::join(parameters, ", "));
    std::optional<size_t> open;
    for (const Band& band : schedule_.bands) {
      const std::optional<size_t> loop = network_.layers[band.steps[0].layer].loop;
      if (open && loop != open) text += "  }\n";
      if (loop && loop != open)
        text += fmt::format("  for (int turn = 0; turn < {}; ++turn) {{\n", network_.rounds[*loop]);
      open = loop;
      text += statements(band, loop ? "    " : "  ");
    }
    return text + (open ? "  }\n}\n" : "}\n");
  }

  std::string entry_point(bool as_codes) const {
    std::string text;
    std::vector<std::string> arguments;
    for (size_t i = 0; i < inputs().size(); ++i) {
      const Parameter& input = inputs()[i];
      const std::string reader = fmt::format("read_{}_{}", as_codes ? "codes" : "values", i);
      const std::string code =
          as_codes ? "given[i]"
                   : fmt::format("quantize(&input_{}_layer.tensor, (float)given[i], {}_SCALE)", i,
                                 macro(input));
      text += fmt::format(
          "\nstatic OPAQUE void {0}(const void* input, int y) {{\n  const {1}* given = (const "
          "{1}*)input;\n"
          "  FILL_LINE(input_{2}_layer, y, {3});\n}}\n",
          reader, type_name(as_codes ? input.codes->dtype() : input.port->dtype), i, code);
      arguments.push_back(reader + ", " + input.name);
    }
    text += fmt::format("\nOPAQUE {} {{\n  run({});\n", signature(as_codes),
                        fmt::join(arguments, ", "));
    for (size_t i = 0; i < outputs().size(); ++i) {
      const Parameter& output = outputs()[i];
      const std::string code =
          fmt::format("load({}, {}, i)", output.codes->bits, layers_.outputs[i]);
      text += fmt::format(
          "  for (int i = 0; i < {}_SIZE; ++i)\n    {}[i] = {};\n", macro(output), output.name,
          as_codes ? fmt::format("({}){}", type_name(output.codes->dtype()), code)
                   : fmt::format("(float)({0} - {1}_ZERO_POINT) * {1}_SCALE", code, macro(output)));
    }
    return text + "}\n";
  }

  std::string source() const {
    std::string kernels;
    for (const std::string_view file : kKernelFiles) {
      if (file == "common" || file == "edges" || layers_.kernels.contains(file))
        kernels += fmt::format("\n{}", kernel_text(file));
    }
    return fmt::format(
        R"(/* A neural network in integers, written by narrowcast: kernels, then layers, then their order. */
#include "{}.h"

#include <math.h>

static union {{
  int16_t codes[{}_ARENA_BYTES / 2];
  int32_t aligned;
}} arena;
#define ARENA ((int8_t*)arena.codes)
{}{}{}{}{})",
        file_, upper_case(prefix_), kernels, layers_.text, run_function(), entry_point(true),
        entry_point(false));
  }

  const Network& network_;
  std::string file_;
  std::string prefix_;
  Schedule schedule_;
  Arena arena_;
  LayerText layers_;
  std::vector<Parameter> parameters_;
};

}  // namespace

void check_name(std::string_view name) {
  if (name == "math" || name == "stdint" || name == "arm_acle")
    fail("{}.h would hide a header that the C needs; choose another name", name);
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const auto is_allowed = [&](char c) {
    return is_letter(c) || (c >= '0' && c <= '9') || c == '_' || c == '-' || c == '.';
  };
  if (name.empty() || !is_letter(name[0]) || !std::ranges::all_of(name, is_allowed)) {
    fail(
        "{} cannot start the names of C functions; expected a letter, and then letters, digits or "
        "_",
        in_quotes(name));
  }
}

Program write_program(const integer::Plan& plan, std::string_view name) {
  check_name(name);
  return ProgramWriter(plan, name).run();
}

int64_t arena_bytes(const Network& network, const std::vector<Codes>& codes) {
  return plan_arena(network, make_schedule(network, codes)).bytes;
}

}  // namespace narrowcast::targets::c
