#include "language/ports.h"

#include "base/errors.h"
#include "ops/registry.h"
#include "rewrite/dead_code.h"

namespace narrowcast::language {
namespace {

bool is_named(const Port& port, std::string_view part) {
  return port.name.find(part) != std::string::npos;
}

size_t logits_of(const ir::Module& module) {
  const auto& outputs = module.outputs;
  auto found = std::ranges::find(outputs, "logits", &Port::name);
  if (found == outputs.end()) {
    found = std::ranges::find_if(outputs, [](const Port& port) {
      return is_float(port.dtype) && port.shape && port.shape->size() == 3;
    });
  }
  if (found == outputs.end()) fail("it has no output of logits, [batch, tokens, vocabulary]");
  return found - outputs.begin();
}

// The input that looks up the longest table, and that lookup. A table of positions may be longer
// than a small vocabulary, so one that is as long as the logits comes first.
std::pair<size_t, ir::ValueId> find_token_lookup(const ir::Module& module) {
  const std::optional<Shape>& logits = module.shape(module.graph.outputs[logits_of(module)]);
  std::map<ir::ValueId, size_t> sources;
  for (size_t i = 0; i < module.inputs.size(); ++i) sources[module.graph.inputs[i]] = i;
  std::tuple<bool, int64_t, size_t, ir::ValueId> best{false, 0, 0, ir::kAbsent};
  for (const ir::Node& node : module.graph.nodes) {
    if (node.op == ir::Op::Gather && sources.contains(node.inputs[1])) {
      const Shape table = module.shape(node.inputs[0]).value_or(Shape{});
      if (table.size() != 2 || !is_float(module.dtype(node.inputs[0]))) continue;
      const bool fits = logits && !logits->empty() && logits->back() == table[0];
      best = std::max(best, {fits, table[0], sources[node.inputs[1]], node.output()});
    } else if ((node.op == ir::Op::Cast || ops::definition(node.op).role == ops::Role::kMovement) &&
               sources.contains(node.input(0))) {
      sources[node.output()] = sources[node.inputs[0]];
    }
  }
  if (std::get<3>(best) == ir::kAbsent) fail("none of its inputs looks up an embedding of tokens");
  return {std::get<2>(best), std::get<3>(best)};
}

// A mask covers the past too, so its length has another name than that of the tokens.
bool is_mask(const Port& port, const Port& tokens) {
  if (is_named(port, "mask") || is_float(port.dtype) || port.dtype == DType::kBool) return true;
  return !is_named(port, "pos") && port.dimension_names != tokens.dimension_names;
}

}  // namespace

DecoderPorts::DecoderPorts(const ir::Module& module) {
  std::tie(tokens, embedding) = find_token_lookup(module);
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    const Port& port = module.inputs[i];
    const Shape shape = port.shape.value_or(Shape{});
    if (i == tokens) continue;
    if (is_float(port.dtype) && shape.size() == 4 && shape[1] > 0 && shape[2] == kDynamic &&
        shape[3] > 0) {
      caches.push_back(i);
      continue;
    }
    std::optional<size_t>& role = is_mask(port, module.inputs[tokens]) ? mask : positions;
    if (shape.size() != 2 || role) {
      fail("its input {}, {}, is not a decoder's tokens, positions, mask or cache",
           in_quotes(port.name), port.describe_type());
    }
    role = i;
  }
  if (caches.empty())
    fail("it has no inputs for a cache; export it with the task text-generation-with-past");
}

std::vector<Tensor> DecoderPorts::inputs_for(const ir::Module& module,
                                             std::span<const Tokens> texts) const {
  const int64_t batch = std::ssize(texts);
  const int64_t length = std::ssize(std::ranges::max(texts, {}, &Tokens::size));
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    const Port& port = module.inputs[i];
    if (std::ranges::binary_search(caches, i)) {
      const Shape shape = port.shape.value_or(Shape{});
      inputs.push_back(Tensor::empty(port.dtype, {batch, shape[1], 0, shape[3]}));
      continue;
    }
    std::vector<int64_t> values;
    for (const Tokens& text : texts) {
      for (int64_t place = 0; place < length; ++place) {
        const Token token = place < std::ssize(text) ? text[place] : text.back();
        values.push_back(i == tokens ? token : i == positions ? place : 1);
      }
    }
    inputs.push_back(Tensor::of({batch, length}, values).contiguous(port.dtype));
  }
  return inputs;
}

void keep_only_logits(ir::Module& module) {
  const size_t logits = logits_of(module);
  module.graph.outputs = {module.graph.outputs[logits]};
  module.outputs = {Port(module.outputs[logits])};
  eliminate_dead_code(module);
}

}  // namespace narrowcast::language
