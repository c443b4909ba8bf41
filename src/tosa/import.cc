#include <exception>

#include "base/errors.h"
#include "ir/verifier.h"
#include "tensor/reader.h"
#include "tosa/conditions.h"
#include "tosa/import.h"
#include "tosa/magnitudes.h"
#include "tosa/scopes.h"
#include "tosa/signatures.h"

namespace narrowcast::tosa {
namespace {

using ir::kAbsent;
using ir::ValueId;
using ir::ValueIds;
using Operands = std::vector<Operand>;
using Declarations = std::vector<const Declaration*>;

ValueIds ids_of(const Operands& operands) {
  ValueIds ids(operands.size());
  std::ranges::transform(operands, ids.begin(), &Operand::id);
  return ids;
}

Declarations declarations_of(const Operands& operands) {
  Declarations declarations(operands.size());
  std::ranges::transform(operands, declarations.begin(), &Operand::declared);
  return declarations;
}

void check_alike(std::string_view what, const Declarations& found, const Declarations& expected) {
  if (found.size() != expected.size())
    fail("it has {} {}s; expected {}", found.size(), what, expected.size());
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i]->is_like(*expected[i])) continue;
    fail("{} {} is {}; expected {}", what, i, found[i]->describe(), expected[i]->describe());
  }
}

void check_condition(const Operands& given) {
  if (given.size() != 1) fail("it has {} conditions; expected one", given.size());
  const Declaration& declared = *given[0].declared;
  if (declared.element != Element::kBool || declared.shape.elements() != 1) {
    fail("the condition is {}; expected one bool", declared.describe());
  }
}

int64_t weight_of(const Block& block) {
  return std::ssize(block.operators) + std::ssize(block.inputs) + std::ssize(block.outputs) + 1;
}

class Importer {
 public:
  Importer(const File& file, TosaLevel level)
      : file_(file), level_(Level::of(level)), builder_(module_), scopes_(file, builder_) {
    // Operators may share blocks, by which a small file could describe a huge graph.
    for (const Block& block : file.blocks) allowance_ += 8 * weight_of(block);
  }

  ir::Module read() {
    module_.metadata.tosa_version = file_.version;
    module_.fp8_is_float = true;
    const Block& main = file_.find_block("main", "main");
    scopes_.enter(main);
    for (const std::string_view name : main.inputs) {
      const Declaration& declared = scopes_.declaration(name);
      scopes_.write(name, builder_.add_input(
                              {std::string(name), dtype_of(declared.element), declared.shape}));
    }
    const Operands results = read_operators();
    if (results.empty()) fail("the graph has no outputs");
    for (size_t i = 0; i < results.size(); ++i)
      builder_.add_output(std::string(main.outputs[i]), results[i].id);
    for (size_t i = 0; i < module_.variables.size(); ++i)
      module_.variables[i].after = scopes_.variables[i].id;
    // Drop the unused constants, such as zero points of zero, so that they do not count as weights.
    const std::vector<int> uses = ir::count_uses(module_);
    for (ValueId id = 0; id < std::ssize(uses); ++id) {
      if (uses[id] == 0 && std::ranges::count(module_.variables, id, &ir::Variable::after) == 0)
        module_.values[id].constant = {};
    }
    ir::verify(module_);
    if (over_level_) std::rethrow_exception(over_level_);
    return std::move(module_);
  }

 private:
  // Returns the outputs of the current block.
  Operands read_operators() {
    const Block& block = scopes_.block();
    allowance_ -= weight_of(block);
    if (allowance_ < 0) fail("its blocks are used too many times");
    for (const int index : scopes_.running_order()) {
      const Operator& source = block.operators[index];
      builder_.set_origin(source.origin);
      with_context(source.origin, [&] { read_operator(source); });
    }
    return operands_named(block.outputs);
  }

  Operands operands_named(const Names& names) const {
    Operands operands(names.size());
    std::ranges::transform(names, operands.begin(),
                           [this](std::string_view name) { return scopes_.read(name); });
    return operands;
  }

  void read_operator(const Operator& source) {
    // The flag on its tensor is all that declares a variable.
    if (source.op == Op::TosaVARIABLE) return;
    Use use{module_, source.op,        source.origin, operands_named(source.inputs),
            {},      source.attributes};
    for (const std::string_view name : source.outputs)
      use.outputs.push_back(&scopes_.declaration(name));
    const ValueIds results = results_of(use);
    for (size_t i = 0; i < results.size(); ++i) {
      module_.values[results[i]].name = source.outputs[i];
      scopes_.write(source.outputs[i], results[i]);
    }
    // Defer a level violation: an error elsewhere in the graph takes precedence.
    try {
      with_context(source.origin, [&] {
        level_.check(use);
        level_.check("the depth of nesting", scopes_.depth() - 1, level_.nesting);
      });
    } catch (const Unpredictable&) {
      if (!over_level_) over_level_ = std::current_exception();
    }
  }

  ValueIds results_of(Use& use) {
    if (use.op == Op::TosaCOND_IF) return read_if(use);
    if (use.op == Op::TosaWHILE_LOOP) return read_while(use);
    if (use.op == Op::TosaCUSTOM) {
      fail("operator {} of domain {} is not supported; TOSA leaves it to its own implementation",
           in_quotes(use.attributes.text("operator_name", "")),
           in_quotes(use.attributes.text("domain_name", "")));
    }
    check_signature(use);
    if (use.inputs.empty()) {
      if (!use.result().data) fail("the constant has no data");
      return {builder_.constant(use.result().data)};
    }
    for (const char* bound : {"min_val", "max_val"}) {
      if (!use.attributes.has(bound)) continue;
      const Tensor value = read_elements(use.element(0), {}, use.attributes.text(bound, ""));
      use.attributes.set(bound, value.contiguous(DType::kF64));
    }
    check_conditions(use);
    return add_node(use);
  }

  ValueIds add_node(const Use& use) {
    ir::Node node{.op = use.op, .inputs = ids_of(use.inputs), .attributes = use.attributes};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (is_offset(use.op, i) && use.constant(i) && scalar_of<double>(*use.constant(i)) == 0)
        node.inputs[i] = kAbsent;
    }
    if (use.result().element != use.element(0))
      node.attributes.set("to", ir::number_of(dtype_of(use.result().element)));
    if (use.attributes.has("acc_type")) {
      node.attributes.set(
          "acc_type",
          ir::number_of(dtype_of(element_numbered(use.attributes.integer("acc_type", 0)))));
    }
    for (size_t i = 0; i < use.outputs.size(); ++i) node.outputs.push_back(module_.add({}));
    if (magnitudes_.prove(use, node.output())) node.attributes.set("proven", 1);
    const ValueIds results = node.outputs;
    builder_.emit(std::move(node));
    for (size_t i = 0; i < results.size(); ++i) {
      const std::optional<Shape>& shape = module_.shape(results[i]);
      if (!shape) fail("the operands' shapes do not fit each other");
      if (*shape == use.outputs[i]->shape) continue;
      fail("the output is declared as {}, but its operands give {}",
           to_string(use.outputs[i]->shape), to_string(*shape));
    }
    return results;
  }

  // Adds the operators of the block that `attribute` names to the current graph.
  Operands inline_block(const Use& use, std::string_view attribute, const Operands& arguments) {
    const Level& widest = Level::of(TosaLevel::kNone);
    widest.check("the depth of nesting", scopes_.depth(), widest.nesting);
    const Block& block =
        file_.find_block(scopes_.block().region, use.attributes.text(attribute, ""));
    return with_context("block " + in_quotes(block.name), [&] {
      scopes_.enter(block);
      Declarations parameters;
      for (const std::string_view name : block.inputs)
        parameters.push_back(&scopes_.declaration(name));
      check_alike("input", parameters, declarations_of(arguments));
      for (size_t i = 0; i < arguments.size(); ++i) scopes_.write(block.inputs[i], arguments[i].id);
      Operands results = read_operators();
      scopes_.leave();
      builder_.set_origin(std::string(use.origin));
      return results;
    });
  }

  Operands with_variables(Operands operands) const {
    operands.insert(operands.end(), scopes_.variables.begin(), scopes_.variables.end());
    return operands;
  }

  // The inverse: the last of `values` become the variables' values, and the rest are returned.
  ValueIds without_variables(ValueIds values) {
    const size_t count = values.size() - scopes_.variables.size();
    for (size_t i = count; i < values.size(); ++i) scopes_.variables[i - count].id = values[i];
    values.resize(count);
    return values;
  }

  // A body for an If, which returns what `build` returns and then the variables.
  ir::Graph branch(const Use& use, FunctionRef<Operands()> build) {
    const Operands before = scopes_.variables;
    ir::Graph body = builder_.body({}, [&] {
      const Operands results = build();
      check_alike("result", declarations_of(results), use.outputs);
      return ids_of(with_variables(results));
    });
    scopes_.variables = before;
    return body;
  }

  ValueIds add_if(ValueId condition, ir::Graph when_true, ir::Graph when_false) {
    const size_t count = when_true.outputs.size();
    ir::Node node{.op = Op::If, .inputs = {condition}};
    node.bodies.push_back(std::move(when_true));
    node.bodies.push_back(std::move(when_false));
    return builder_.add(std::move(node), count);
  }

  ValueIds read_if(const Use& use) {
    if (use.inputs.empty()) fail("it has no condition");
    check_condition({use.inputs[0]});
    const Operands arguments(use.inputs.begin() + 1, use.inputs.end());
    ir::Graph when_true = branch(use, [&] { return inline_block(use, "then_graph", arguments); });
    ir::Graph when_false = branch(use, [&] { return inline_block(use, "else_graph", arguments); });
    return without_variables(add_if(use.inputs[0].id, std::move(when_true), std::move(when_false)));
  }

  // A Loop's carried values may change their shapes, so the graph must be told that these do not.
  ValueIds reshaped_like(ValueIds values, const Operands& like) {
    for (size_t i = 0; i < values.size(); ++i) {
      const Shape& shape = like[i].declared->shape;
      values[i] =
          builder_.add(Op::Reshape, {values[i], builder_.ints({shape.begin(), shape.end()})});
    }
    return values;
  }

  // Each iteration of the Loop tests the condition, and runs the body only if it holds.
  ValueIds read_while(const Use& use) {
    check_alike("output", use.outputs, declarations_of(use.inputs));
    const Operands carried = with_variables(use.inputs);
    ir::Node loop{.op = Op::Loop, .inputs = ids_of(carried)};
    loop.inputs.insert(loop.inputs.begin(), {kAbsent, builder_.constant(Tensor::scalar(true))});
    ValueIds parameters(loop.inputs.size());
    for (ValueId& parameter : parameters) parameter = module_.add({});
    builder_.type_loop_inputs(loop, parameters);
    loop.bodies.push_back(builder_.body(parameters, [&] {
      Operands arguments = use.inputs;
      const ValueIds values =
          without_variables(reshaped_like({parameters.begin() + 2, parameters.end()}, carried));
      for (size_t i = 0; i < values.size(); ++i) arguments[i].id = values[i];
      const Operands condition = inline_block(use, "cond_graph", arguments);
      check_condition(condition);
      ir::Graph step = branch(use, [&] { return inline_block(use, "body_graph", arguments); });
      ValueIds results =
          add_if(condition[0].id, std::move(step), branch(use, [&] { return arguments; }));
      results.insert(results.begin(), condition[0].id);
      return results;
    }));
    return without_variables(reshaped_like(builder_.add(std::move(loop), carried.size()), carried));
  }

  const File& file_;
  const Level& level_;
  ir::Module module_;
  ops::Builder builder_;
  Scopes scopes_;
  Magnitudes magnitudes_;
  int64_t allowance_ = 4096;
  std::exception_ptr over_level_;
};

}  // namespace

ir::Module parse(std::string_view bytes, TosaLevel level) {
  const File file = read_file(bytes);
  return Importer(file, level).read();
}

// A WHILE_LOOP becomes a Loop around an If. Any other node that is not TOSA's was added by import.
std::map<std::string, int64_t> as_written(std::map<std::string, int64_t> counts) {
  counts["COND_IF"] = counts["If"] - counts["Loop"];
  counts["WHILE_LOOP"] = counts["Loop"];
  std::erase_if(counts, [](const auto& entry) {
    return entry.second == 0 || !ir::find_op(ir::Domain::kTosa, entry.first);
  });
  return counts;
}

}  // namespace narrowcast::tosa
