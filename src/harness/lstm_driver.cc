#include <cmath>
#include <numeric>

#include "harness/driver.h"
#include "harness/words.h"

namespace narrowcast::harness {
namespace {

void check_lengths(std::string_view list) {
  if (list.find(',') != std::string_view::npos && list.find('x') == std::string_view::npos) {
    fail("commas would make a problem of each number; write the lengths as in 2x3x5x4");
  }
}

constexpr Driver::Option kLstmOptions[] = {
    {"alg", "VANILLA_LSTM"},    {"dt", "f32"},           {"direction", "left2right"},
    {"with-peephole", "false"}, {"with-state", "false"}, {"lengths", "", check_lengths},
    {"schedule", "step"},
};

enum class CellKind : uint8_t { kLstm, kGru, kLinearGru, kRnn };
constexpr const char* kDirections[] = {"forward", "reverse", "bidirectional"};

// Values from -1 to 1.
constexpr Fill kUnitFill{.most = 64, .unit = 1.0 / 64};

struct Layer {
  CellKind algorithm;
  std::array<DType, 3> types;
  size_t direction;
  bool peepholes;
  bool with_state;
  ir::Ints lengths;
  std::string schedule;
  int64_t steps = 0;
  int64_t batch = 0;
  int64_t width = 0;
  int64_t size = 0;

  int64_t gates() const {
    return algorithm == CellKind::kLstm ? 4 : algorithm == CellKind::kRnn ? 1 : 3;
  }
  int64_t directions() const { return direction == 2 ? 2 : 1; }
  bool packed() const {
    return algorithm == CellKind::kLstm && !lengths.empty() && directions() == 1;
  }

  // Small enough that the gates neither saturate nor amplify each step's rounding.
  Term weights(TrialBuilder& trial, const Shape& shape, int64_t depth) const {
    const double unit = std::ldexp(1, -7 - (std::ilogb(depth) / 2));
    if (is_float(types[1]))
      return trial.constant(trial.filled(types[1], shape, {.most = 127, .unit = unit}))
          .cast(DType::kF32);
    return trial.constant(trial.filled(types[1], shape, {.most = 127})).cast(DType::kF32) * unit;
  }

  Term state(TrialBuilder& trial, bool wanted, const Shape& shape) const {
    return with_state && wanted ? trial.input(DType::kF32, shape, kUnitFill) : Term{};
  }

  static Term vector(TrialBuilder& trial, const Shape& shape) {
    return trial.constant(trial.filled(DType::kF32, shape, kUnitFill));
  }

  void add(TrialBuilder& trial, Op op, std::initializer_list<Term> operands,
           ir::Attributes attributes, std::initializer_list<Shape> results) const {
    ops::Builder& builder = *operands.begin()->builder;
    ir::Node node{.op = op, .attributes = std::move(attributes)};
    for (const Term& operand : operands) node.inputs.push_back(operand.id);
    const auto* shape = results.begin();
    for (const ir::ValueId id : builder.add(std::move(node), results.size())) {
      const Term result{&builder, id};
      trial.output(result.apply(Op::Reshape, {result.ints({shape->begin(), shape->end()})},
                                {{"allowzero", 1}}),
                   types[2]);
      ++shape;
    }
  }

  void add_packed(TrialBuilder& trial, int64_t rows) const {
    add(trial, Op::PackedLSTM,
        {trial.input(types[0], {rows, width}, kUnitFill).cast(DType::kF32),
         trial.constant(Tensor::of({batch}, lengths)), weights(trial, {width, 4 * size}, width),
         weights(trial, {size, 4 * size}, size), vector(trial, {(peepholes ? 7 : 4) * size}),
         state(trial, true, {batch, size}), state(trial, true, {batch, size})},
        {{"reverse", int64_t{direction == 1}}, {"schedule", schedule}},
        {{rows, size}, {rows, size}});
  }

  void add_padded(TrialBuilder& trial) const {
    const bool lstm = algorithm == CellKind::kLstm;
    const int64_t ways = directions();
    const Shape states{ways, batch, size};
    ir::Attributes attributes{{"direction", kDirections[direction]}};
    if (algorithm == CellKind::kLinearGru) attributes.set("linear_before_reset", 1);
    add(trial,
        lstm                          ? Op::LSTM
        : algorithm == CellKind::kRnn ? Op::RNN
                                      : Op::GRU,
        {trial.input(types[0], {steps, batch, width}, kUnitFill).cast(DType::kF32),
         weights(trial, {ways, gates() * size, width}, width),
         weights(trial, {ways, gates() * size, size}, size),
         vector(trial, {ways, 2 * gates() * size}),
         lengths.empty() ? Term{} : trial.constant(Tensor::of({batch}, lengths)),
         state(trial, true, states), state(trial, lstm, states),
         peepholes ? vector(trial, {ways, 3 * size}) : Term{}},
        attributes, {Shape{steps} + states, states});
  }

  Trial operator()() const {
    const auto invalid = [](const char* why) {
      throw Refusal(KernelResult::State::kSkipped, std::string("Invalid case: ") + why);
    };
    if (!is_float(types[0]) || !is_float(types[2]) ||
        (!is_float(types[1]) && types[1] != DType::kI8)) {
      invalid("the types must be floats, or s8 for the weights");
    }
    if (peepholes && algorithm != CellKind::kLstm) invalid("only an LSTM has peepholes");
    if (schedule != "step" && !packed())
      invalid("only a one-way LSTM with --lengths has a choice of schedule");
    const int64_t rows =
        lengths.empty() ? steps * batch : std::reduce(lengths.begin(), lengths.end());
    TrialBuilder trial;
    trial.tolerance().absolute = 1e-5;
    if (packed()) {
      add_packed(trial, rows);
    } else {
      add_padded(trial);
    }
    return trial.finish(2 * static_cast<double>(rows * directions()) *
                        static_cast<double>(gates() * size) * static_cast<double>(width + size));
  }
};

ir::Ints parse_lengths(std::string_view text) {
  ir::Ints lengths;
  if (!text.empty())
    std::ranges::transform(split(text, 'x'), std::back_inserter(lengths), parse_count);
  return lengths;
}

Recipe parse_lstm(const Setting& setting) {
  const auto choice = [&](std::string_view option, std::initializer_list<std::string_view> names) {
    return setting.option(option,
                          [&](std::string_view value) { return parse_choice(value, names); });
  };
  Layer layer{static_cast<CellKind>(
                  choice("alg", {"VANILLA_LSTM", "VANILLA_GRU", "LBR_GRU", "VANILLA_RNN"})),
              setting.option("dt", parse_types),
              choice("direction", {"left2right", "right2left", "concat"}),
              setting.option("with-peephole", parse_flag),
              setting.option("with-state", parse_flag),
              setting.option("lengths", parse_lengths),
              choice("schedule", {"step", "sequence"}) == 0 ? "step" : "sequence"};
  const Fields fields(setting.descriptor, {"l", "t", "mb", "sic", "slc", "dhc", "dic"});
  layer.size = fields.has("dhc") ? fields.get("dhc", 0) : fields.require("sic");
  layer.width = fields.get("slc", layer.size);
  if (layer.size == 0 || layer.width == 0) fail("a layer cannot have 0 channels");
  if (fields.get("l", 1) != 1 || fields.get("sic", layer.size) != layer.size ||
      fields.get("dic", layer.size) != layer.size) {
    fail("expected one layer with no projection: l is 1, and sic, dhc and dic are equal");
  }
  const bool ragged = !layer.lengths.empty();
  const int64_t longest = ragged ? std::ranges::max(layer.lengths) : 1;
  layer.steps = fields.get("t", longest);
  layer.batch = fields.get("mb", ragged ? std::ssize(layer.lengths) : 2);
  if (ragged && (layer.batch != std::ssize(layer.lengths) || longest > layer.steps)) {
    fail("--lengths has {} sequences of up to {} steps, but mb is {} and t is {}",
         layer.lengths.size(), longest, layer.batch, layer.steps);
  }
  return layer;
}

std::string lstm_self_test() {
  return "--alg=VANILLA_LSTM,VANILLA_GRU,LBR_GRU,VANILLA_RNN --dt=f32,f32:f16:f32,bf16,f32:s8:f32 "
         "--direction=concat --with-state=true t5mb1slc9dhc70 t3mb27slc20dhc19 "
         "--reset --direction=left2right,right2left --with-peephole=false,true --with-state=true "
         "--schedule=step,sequence --lengths=2x3x0x5x4 slc8dhc16 slc40dhc300 "
         "--reset --alg=VANILLA_LSTM,LBR_GRU,VANILLA_RNN --with-state=true t4mb1slc5dhc520 "
         "t3mb26slc5dhc520";
}

}  // namespace

Driver lstm_driver() { return {"lstm", kLstmOptions, parse_lstm, lstm_self_test}; }

}  // namespace narrowcast::harness
