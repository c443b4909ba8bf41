#include "onnx_io/loops.h"

#include "base/errors.h"
#include "ops/expansion.h"
#include "tensor/views.h"

namespace narrowcast::onnx_io {
namespace {

using ir::kAbsent;
using ir::Op;
using ir::ValueId;
using ir::ValueIds;
using ops::Term;

// Loop for the longest input, so that a shorter one fails with an index out of range.
Term longest(Term so_far, Term length) { return so_far ? so_far.apply(Op::Max, {length}) : length; }

// A Loop of `count` steps, still without its carried values, and the first inputs of its body.
std::pair<ir::Node, ValueIds> start_loop(const std::string& name, Term count) {
  ir::Module& module = count.builder->module();
  ir::Node loop{.op = Op::Loop, .inputs = {count.id, kAbsent}, .name = name};
  const ValueIds formals{module.add({}), module.add({})};
  count.builder->type_loop_inputs(loop, formals);
  return {std::move(loop), formals};
}

// Adds a value that the Loop carries, and returns it as the body sees it.
Term carry(ir::Node& loop, ValueIds& formals, Term initial) {
  loop.inputs.push_back(initial.id);
  formals.push_back(initial.builder->module().add({.type = {initial.dtype()}}));
  return {initial.builder, formals.back()};
}

int64_t entry(const ir::Node& scan, std::string_view list, size_t index) {
  const auto* entries = scan.attributes.find<ir::Ints>(list);
  if (entries && index >= entries->size()) fail("{} has too few entries", list);
  return entries ? (*entries)[index] : 0;
}

// Scanned output `index`, which the Loop has stacked in order along the first axis.
Term arranged(const ir::Node& scan, size_t index, Term stacked, std::optional<Shape> declared) {
  if (entry(scan, "scan_output_directions", index) != 0) {
    stacked = stacked.apply(Op::Slice, {stacked.ints({-1}), stacked.ints({INT64_MIN}),
                                        stacked.ints({0}), stacked.ints({-1})});
  }
  const int64_t given = entry(scan, "scan_output_axes", index);
  if (given == 0) return stacked;
  const int64_t rank = stacked.rank().value_or(declared ? declared->size() + 1 : 0);
  if (rank == 0) fail("the body must declare the rank of an output that is scanned along an axis");
  const int64_t axis = resolve_axis(given, rank);
  const Dims order = Dims::range(1, axis + 1) + Dims{0} + Dims::range(axis + 1, rank);
  return stacked.apply(Op::Transpose, {}, {{"perm", ir::Ints(order.begin(), order.end())}});
}

ValueIds emit_newest_scan(ops::Builder& builder, const ir::Node& scan, const UnreadBody& body) {
  const int64_t scanned = scan.attributes.integer("num_scan_inputs", 0);
  if (scanned < 1 || scanned > std::ssize(scan.inputs)) {
    fail("num_scan_inputs is {}, but there are {} inputs", scanned, scan.inputs.size());
  }
  const size_t states = scan.inputs.size() - scanned;
  const size_t outputs = body.declared_shapes.size();
  if (outputs < states)
    fail("the body must return its {} states, but has {} outputs", states, outputs);
  const auto input = [&](size_t index) { return Term{&builder, scan.inputs[index]}; };
  const auto axis_of = [&](size_t index) { return entry(scan, "scan_input_axes", index - states); };

  Term count;
  for (size_t i = states; i < scan.inputs.size(); ++i) {
    const Term axis{&builder, builder.constant(Tensor::scalar(axis_of(i)))};
    count = longest(count, input(i).apply(Op::Shape).apply(Op::Gather, {axis}));
  }
  ir::Node loop;
  ValueIds formals;
  std::tie(loop, formals) = start_loop(scan.name, count);
  for (size_t i = 0; i < states; ++i) carry(loop, formals, input(i));
  ValueIds shapes(states);
  for (size_t i = 0; i < states; ++i) shapes[i] = input(i).apply(Op::Shape).id;
  loop.bodies.push_back(builder.body(formals, [&] {
    const Term step{&builder, formals[0]};
    ValueIds arguments;
    // Unlike a Loop's, these states keep their shapes, which type inference should know.
    for (size_t i = 0; i < states; ++i) {
      arguments.push_back(builder.add(Op::Reshape, {formals[2 + i], shapes[i]}));
    }
    for (size_t i = states; i < scan.inputs.size(); ++i) {
      const bool reversed = entry(scan, "scan_input_directions", i - states) != 0;
      const Term index = reversed ? count + -1 - step : step;
      arguments.push_back(input(i).apply(Op::Gather, {index}, {{"axis", axis_of(i)}}).id);
    }
    ValueIds results = body.read(arguments);
    results.insert(results.begin(), formals[1]);
    return results;
  }));
  auto& declared = loop.bodies[0].declared_shapes = body.declared_shapes;
  declared.insert(declared.begin(), Shape{});
  ValueIds results = builder.add(std::move(loop), outputs);
  for (size_t i = states; i < outputs; ++i) {
    results[i] = arranged(scan, i - states, {&builder, results[i]}, body.declared_shapes[i]).id;
  }
  return results;
}

// In opset 8 every input has a batch axis in front: a scan over the batch, of a scan over time.
ValueIds emit_batched_scan(ops::Builder& builder, const ir::Node& scan, const UnreadBody& body) {
  if (scan.inputs[0] != kAbsent) fail("sequence_lens is not supported; use opset 9 or later");
  const ValueIds inputs(scan.inputs.begin() + 1, scan.inputs.end());
  const auto read_row = [&](const ValueIds& row) {
    ir::Node inner{.op = Op::Scan, .inputs = row, .attributes = scan.attributes};
    if (const auto* directions = scan.attributes.find<ir::Ints>("directions")) {
      inner.attributes.set("scan_input_directions", *directions);
    }
    return emit_newest_scan(builder, inner, body);
  };
  const ir::Node outer{.op = Op::Scan,
                       .inputs = inputs,
                       .attributes = {{"num_scan_inputs", std::ssize(inputs)}},
                       .name = scan.name};
  UnreadBody rows{read_row};
  rows.declared_shapes.resize(body.declared_shapes.size());
  return emit_newest_scan(builder, outer, rows);
}

}  // namespace

ValueIds emit_scan(ops::Builder& builder, const ir::Node& scan, const UnreadBody& body,
                   int64_t opset) {
  return (opset < 9 ? emit_batched_scan : emit_newest_scan)(builder, scan, body);
}

ValueIds emit_sequence_map(ops::Builder& builder, const ir::Node& map, const UnreadBody& body) {
  const ir::Module& module = builder.module();
  Term count;
  for (const ValueId input : map.inputs) {
    if (!is_sequence(module.dtype(input))) continue;
    count = longest(count, Term{&builder, input}.apply(Op::SequenceLength));
  }
  ir::Node loop;
  ValueIds formals;
  std::tie(loop, formals) = start_loop(map.name, count);
  // The sequences that the Loop carries are added last, once the body has given them their types.
  ops::Builder outside = builder;
  ir::Graph steps = builder.body({}, [&] {
    ValueIds arguments = map.inputs;
    for (ValueId& argument : arguments) {
      if (!is_sequence(module.dtype(argument))) continue;
      argument = builder.add(Op::SequenceAt, {argument, formals[0]});
    }
    ValueIds results{formals[1]};
    for (const ValueId result : body.read(arguments)) {
      if (is_container(module.dtype(result))) fail("the body must return tensors");
      const int64_t element = ir::number_of(module.dtype(result));
      const ValueId empty = outside.add(Op::SequenceEmpty, {}, {{"dtype", element}});
      const Term so_far = carry(loop, formals, {&builder, empty});
      results.push_back(builder.add(Op::SequenceInsert, {so_far.id, result}));
    }
    return results;
  });
  steps.inputs = formals;
  loop.bodies.push_back(std::move(steps));
  return builder.add(std::move(loop), body.declared_shapes.size());
}

}  // namespace narrowcast::onnx_io
