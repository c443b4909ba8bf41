#include "targets/c/layers.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>

#include "base/arithmetic.h"
#include "targets/c/text.h"
#include "tensor/views.h"

namespace narrowcast::targets::c {
namespace {

using namespace integer;
using Fields = std::vector<std::pair<std::string_view, std::string>>;

std::string braced(const Dims& dims) { return fmt::format("{{{}}}", fmt::join(dims, ", ")); }

std::string number(int64_t value) { return std::to_string(value); }

std::string constant_text(std::string_view type, std::string_view name, const Fields& fields) {
  std::string text = fmt::format("static const {} {} = {{\n", type, name);
  for (const auto& [field, value] : fields) text += fmt::format("    .{} = {},\n", field, value);
  return text + "};\n";
}

std::string window_text(const Window& w) {
  return fmt::format(
      "{{.input = {}, .output = {}, .kernel = {},\n{:15}.stride = {}, .dilation = {}, .padding = "
      "{}}}",
      braced(w.input), braced(w.output), braced(w.kernel), "", braced(w.strides),
      braced(w.dilations), braced(w.before));
}

// In the order in which kernels/convolution.c reads them.
std::vector<int32_t> in_quads(const Convolution& layer, std::span<const int8_t> weights, int bits) {
  const int64_t run = taps_in_run(layer) * layer.input_channels;
  std::vector<int32_t> packed;
  for (int64_t pair = 0; pair < layer.channels; pair += 2) {
    for (int64_t start = 0; start < layer.depth(); start += run) {
      for (int64_t quad = 0; quad < run; quad += 4) {
        for (const int64_t filter : {pair, pair + 1}) {
          // 8-bit inputs are swapped as the weights are. 16-bit ones are not, so that is undone
          // here.
          for (const int64_t k : bits == 8 ? Dims{0, 1, 2, 3} : Dims{0, 2, 1, 3}) {
            const bool exists = filter < layer.channels && quad + k < run;
            packed.push_back(exists ? weights[(filter * layer.depth()) + start + quad + k] : 0);
          }
        }
      }
    }
  }
  return packed;
}

// In the order in which kernels/depthwise.c reads them.
std::vector<int32_t> by_taps(const Convolution& layer, std::span<const int8_t> weights) {
  std::vector<int32_t> packed;
  for (int64_t first = 0; first < layer.channels; first += 4) {
    for (int64_t tap = 0; tap < layer.depth(); ++tap) {
      for (int64_t c = first; c < first + 4; ++c)
        packed.push_back(c < layer.channels ? weights[(c * layer.depth()) + tap] : 0);
    }
  }
  return packed;
}

// One side of a copy. Its steps are for the last axes.
struct Walk {
  BufferId buffer = 0;
  Dims steps;
  int64_t start = 0;
  int64_t advance = 0;
};

class LayerWriter {
 public:
  LayerWriter(const Plan& plan, const Schedule& schedule, const Arena& arena)
      : plan_(plan), network_(plan.network), schedule_(schedule), arena_(arena) {}

  LayerText run() {
    for (band_ = 0; band_ < schedule_.bands.size(); ++band_) {
      for (const Step& step : schedule_.bands[band_].steps) {
        step_ = step;
        result_.text += fmt::format("\n/* From {} */\n", in_comment(layer().origin));
        std::visit([this](const auto& kind) { write(kind); }, layer().operation);
      }
    }
    for (size_t port = 0; port < network_.outputs.size(); ++port)
      result_.outputs.push_back(address(network_.buffer_of_output(port)));
    return std::move(result_);
  }

 private:
  const Layer& layer() const { return network_.layers[step_.layer]; }
  const Numbers& numbers() const { return plan_.numbers[step_.layer]; }
  const Codes& input_codes() const { return plan_.codes[layer().inputs[0]]; }
  int64_t size_of_input(size_t operand) const {
    return network_.buffers[layer().inputs[operand]].size();
  }
  std::string own(std::string_view name) const { return fmt::format("{}_{}", name, step_.layer); }
  std::string scratch() const { return fmt::format("ARENA + {}", arena_.scratch_offsets[band_]); }

  // Equal arrays, such as a recurrent layer's tables, are stored once.
  std::string array(const std::string& name, int bits, const std::vector<int32_t>& values) {
    const auto [entry, is_new] = arrays_.try_emplace({bits, values}, name);
    if (!is_new) return entry->second;
    result_.text += array_text(fmt::format("ALIGNED int{}_t {}", bits, name), values);
    result_.constant_bytes += std::ssize(values) * bits / 8;
    return name;
  }

  std::string address(BufferId id) {
    if (network_.buffers[id].constant.empty()) return fmt::format("ARENA + {}", arena_.offsets[id]);
    return "(int8_t*)" +
           array(fmt::format("constant_{}", id), plan_.codes[id].bits, plan_.constant(id));
  }

  std::string tensor(BufferId id, int64_t lines) {
    const auto& rings = schedule_.bands[band_].rings;
    return fmt::format("{{{}, .bits = {}, .zero_point = {}, .line = {}{}}}",
                       ".data = " + address(id), plan_.codes[id].bits, plan_.codes[id].zero_point,
                       network_.buffers[id].size() / lines,
                       rings.contains(id) ? fmt::format(", .lines_kept = {}", rings.at(id)) : "");
  }

  std::string rounding() const {
    return fmt::format("{{.shift = {}, .low = {}, .high = {}}}", numbers().rescaling.shift,
                       numbers().low, numbers().high);
  }

  Fields in_and_out(int64_t input_lines) {
    return {{"input", tensor(layer().inputs[0], input_lines)},
            {"output", tensor(layer().output, step_.lines)}};
  }

  void define(std::string_view kernel, std::string_view type, Fields first, const Fields& more) {
    first.insert(first.end(), more.begin(), more.end());
    result_.kernels.insert(kernel);
    result_.text += constant_text(type, own(kernel), first);
  }

  void call(std::string_view kernel) {
    result_.text += fmt::format("static OPAQUE void {}(int y) {{ {}(&{}, y); }}\n", own("layer"),
                                kernel, own(kernel));
  }

  std::string by_channel(const Convolution& convolution) {
    const int64_t depth = convolution.depth();
    std::vector<std::string> entries(
        round_up(convolution.channels, convolution.is_depthwise ? 4 : 2), "{0, 0}");
    for (int64_t c = 0; c < convolution.channels; ++c) {
      const std::span row = std::span(numbers().weights).subspan(c * depth, depth);
      const int64_t offset =
          input_codes().zero_point * std::accumulate(row.begin(), row.end(), int64_t{0});
      entries[c] =
          fmt::format("{{{}, {}}}", numbers().bias[c] - offset, numbers().rescaling.multipliers[c]);
    }
    result_.text += array_text("Channel " + own("channels"), entries);
    result_.constant_bytes += 8 * std::ssize(entries);
    return own("channels");
  }

  void write(const Input& input) {
    const int64_t size = network_.buffers[layer().output].size();
    result_.text += constant_text("Input", fmt::format("input_{}_layer", input.port),
                                  {{"tensor", tensor(layer().output, step_.lines)},
                                   {"planes", number(input.planes)},
                                   {"pixels", number(size / input.planes)}});
  }

  void write(const Output& /*output*/) {}

  void write(const Convolution& convolution) {
    Window window = convolution.window;
    // All pixels are then one line, so that no pair is broken at a line's end.
    if (convolution.is_pointwise() && step_.lines == 1)
      window.input = window.output = {1, window.input.elements()};
    result_.kernels.insert("window");
    const std::string weights =
        convolution.is_depthwise
            ? array(own("weights"), 16, by_taps(convolution, numbers().weights))
            : array(own("weights"), 8,
                    in_quads(convolution, numbers().weights, input_codes().bits));
    Fields fields{{"window", window_text(window)},
                  {"channels", number(convolution.channels)},
                  {"weights", weights},
                  {"by_channel", by_channel(convolution)},
                  {"rounding", rounding()}};
    if (convolution.is_depthwise) {
      fields.emplace_back("padding", scratch());
      define("depthwise", "Depthwise", in_and_out(window.input[0]), fields);
      result_.text += fmt::format(
          "static OPAQUE void {}(int y) {{\n  const int8_t* taps[{}];\n  depthwise(&{}, y, "
          "taps);\n}}\n",
          own("layer"), convolution.depth(), own("depthwise"));
      return;
    }
    fields.emplace_back("input_channels", number(convolution.input_channels));
    fields.emplace_back("taps_in_run", number(taps_in_run(convolution)));
    fields.emplace_back("columns",
                        fmt::format("arena.codes + {}", arena_.scratch_offsets[band_] / 2));
    define("convolution", "Convolution", in_and_out(window.input[0]), fields);
    call("convolution");
  }

  void write(const Pool& pool) {
    result_.kernels.insert("window");
    Fields fields{{"window", window_text(pool.window)}, {"channels", number(pool.channels)}};
    if (pool.takes_largest) {
      fields.emplace_back("takes_largest", "1");
    } else {
      fields.emplace_back("multiplier", number(numbers().rescaling.multipliers[0]));
      fields.emplace_back("rounding", rounding());
    }
    define("pool", "Pool", in_and_out(pool.window.input[0]), fields);
    call("pool");
  }

  void write(const Arithmetic& arithmetic) {
    const bool is_broadcast = arithmetic.is_broadcast();
    Fields fields{{"first", tensor(layer().inputs[0], step_.lines)},
                  {"second", tensor(layer().inputs[1], is_broadcast ? 1 : step_.lines)},
                  {"output", tensor(layer().output, step_.lines)},
                  {"period", number(is_broadcast ? arithmetic.along.length : 0)},
                  {"run", number(arithmetic.along.inner)}};
    if (arithmetic.multiplies) {
      fields.emplace_back("multiplies", "1");
      fields.emplace_back("multiplier", number(numbers().rescaling.multipliers[0]));
    } else {
      Dims factors{numbers().factors[0], numbers().factors[1]};
      if (arithmetic.negated) factors[static_cast<int64_t>(*arithmetic.negated)] *= -1;
      fields.emplace_back("factors", braced(factors));
    }
    define("arithmetic", "Arithmetic", fields, {{"rounding", rounding()}});
    call("arithmetic");
  }

  void write(const Table& /*table*/) {
    result_.kernels.insert("interpolation");
    const int bits = std::max(input_codes().bits, plan_.codes[layer().output].bits);
    const std::string entries = array(own("entries"), bits, numbers().table);
    define("table", "Table", in_and_out(step_.lines),
           {{"entries", entries}, {"rounding", rounding()}});
    call("table");
  }

  void write(const Softmax& /*softmax*/) {
    result_.kernels.insert("interpolation");
    const std::string entries = array(own("entries"), 16, numbers().table);
    define("softmax", "Softmax", in_and_out(step_.lines),
           {{"entries", entries},
            {"place_multiplier", number(numbers().to_table.multipliers[0])},
            {"place_shift", number(numbers().to_table.shift)},
            {"entry_shift", number(numbers().table_shift)},
            {"start", number(kReciprocalStart)},
            {"slope", number(kReciprocalSlope)},
            {"steps", number(kReciprocalSteps)},
            {"multiplier", number(numbers().rescaling.multipliers[0])},
            {"rounding", rounding()}});
    call("softmax");
  }

  // Returns the statement that makes it.
  std::string copy(const Shape& sizes, const Walk& from, const Walk& to,
                   std::string_view suffix = "") {
    const auto in_four = [](const Dims& dims, int64_t filler) {
      return braced(Dims::filled(4 - dims.size(), filler) + dims);
    };
    const auto text_of = [&](const Walk& walk) {
      return fmt::format("{{.data = {}, .start = {}, .advance = {}, .steps = {}}}",
                         address(walk.buffer), walk.start, walk.advance, in_four(walk.steps, 0));
    };
    const std::string name = own("copy") + std::string(suffix);
    const Fields fields{{"from", text_of(from)},
                        {"to", text_of(to)},
                        {"bits", number(input_codes().bits)},
                        {"sizes", in_four(sizes, 1)}};
    result_.kernels.insert("copy");
    result_.text += constant_text("Copy", name, fields);
    return fmt::format("  copy(&{}, turn);\n", name);
  }

  void call_copies(const std::string& statements) {
    result_.text +=
        fmt::format("static OPAQUE void {}(int turn) {{\n{}}}\n", own("layer"), statements);
  }

  void write(const Transpose& transpose) {
    const Shape sizes = permuted(transpose.shape, transpose.order);
    call_copies(copy(
        sizes, {layer().inputs[0], permuted(row_major_strides(transpose.shape), transpose.order)},
        {layer().output, row_major_strides(sizes)}));
  }

  void write(const Slice& slice) {
    const auto [outer, length, inner] = slice.along;
    const Shape sizes{outer, slice.count, inner};
    const int64_t first = slice.start + (slice.is_reversed ? slice.count - 1 : 0);
    call_copies(copy(sizes,
                     {layer().inputs[0],
                      {length * inner, slice.is_reversed ? -inner : inner, 1},
                      first * inner,
                      slice.advance * inner},
                     {layer().output, row_major_strides(sizes)}));
  }

  void write(const Concat& concat) {
    const int64_t row = network_.buffers[layer().output].size() / concat.outer;
    std::string statements;
    int64_t start = 0;
    for (size_t i = 0; i < layer().inputs.size(); ++i) {
      const int64_t part = size_of_input(i) / concat.outer;
      statements += copy({concat.outer, part}, {layer().inputs[i], {part, 1}},
                         {layer().output, {row, 1}, start}, fmt::format("_{}", i));
      start += part;
    }
    call_copies(statements);
  }

  void write(const Stack& /*stack*/) {
    call_copies(copy({size_of_input(0)}, {layer().inputs[0], {1}},
                     {layer().output, {1}, 0, size_of_input(0)}));
  }

  void write(const Assign& /*assign*/) {
    call_copies(copy({size_of_input(0)}, {layer().inputs[0], {1}}, {layer().output, {1}}));
  }

  const Plan& plan_;
  const Network& network_;
  const Schedule& schedule_;
  const Arena& arena_;
  LayerText result_;
  std::map<std::pair<int, std::vector<int32_t>>, std::string> arrays_;
  size_t band_ = 0;
  Step step_;
};

}  // namespace

LayerText write_layers(const Plan& plan, const Schedule& schedule, const Arena& arena) {
  return LayerWriter(plan, schedule, arena).run();
}

}  // namespace narrowcast::targets::c
