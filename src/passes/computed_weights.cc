#include "passes/computed_weights.h"

#include "narrowcast/error.h"
#include "ops/random.h"
#include "ops/registry.h"
#include "reference/reference.h"
#include "rewrite/dead_code.h"
#include "rewrite/rewriter.h"
#include "tensor/paging.h"

namespace narrowcast::passes {
namespace {

// The constants that a computation starts from.
struct Sources {
  int64_t bytes = 0;
  int64_t elements = 0;
  Tensor largest;
};

// The nodes whose results are the same in every run.
class ConstantNodes {
 public:
  ConstantNodes(const Module& module, FunctionRef<bool(const Node&)> admits)
      : module_(module), places_(module.values.size(), kNowhere) {
    const auto is_fixed = [&](ValueId id) {
      return id == kAbsent || module.constant(id) || places_[id] != kNowhere;
    };
    ir::for_each_node(module.graph, [&](const Node& node) {
      const bool is_random =
          ops::draws_noise(node.op) || node.op == Op::Bernoulli || node.op == Op::Multinomial;
      if (is_random || !node.bodies.empty() || !admits(node) ||
          !std::ranges::all_of(node.inputs, is_fixed)) {
        readers_.push_back(&node);
        return;
      }
      for (const ValueId output : node.outputs) {
        if (output != kAbsent) places_[output] = nodes_.size();
      }
      nodes_.push_back(&node);
    });
  }

  // Those whose results go to another kind of node, for which `counts` holds.
  std::vector<const Node*> read_by(FunctionRef<bool(const Node&)> counts) const {
    std::map<size_t, const Node*> last;
    for (const Node* reader : readers_) {
      if (counts(*reader)) add_producers(*reader, last);
    }
    std::vector<const Node*> nodes;
    nodes.reserve(last.size());
    for (const auto& [place, node] : last) nodes.push_back(node);
    return nodes;
  }

  // A module with no inputs, which returns the results of `last`.
  Module cut_out(const Node& last) const {
    std::map<size_t, const Node*> needed{{kNowhere, &last}};
    // Producers come earlier, so a walk from the end meets each after it was added.
    for (auto next = needed.end(); next != needed.begin();)
      add_producers(*(--next)->second, needed);
    Module part{.opset = module_.opset};
    std::map<ValueId, ValueId> renumbered{{kAbsent, kAbsent}};
    ops::Builder builder(part);
    for (const auto& [place, original] : needed) {
      Node node = *original;
      for (ValueIds* ids : {&node.inputs, &node.outputs}) {
        for (ValueId& id : *ids) {
          const auto [entry, is_new] = renumbered.try_emplace(id);
          if (is_new) entry->second = part.add(module_.values[id]);
          id = entry->second;
        }
      }
      part.graph.nodes.push_back(std::move(node));
    }
    for (const ValueId output : part.graph.nodes.back().outputs) {
      if (output != kAbsent) builder.add_output("", output);
    }
    return part;
  }

 private:
  static constexpr size_t kNowhere = SIZE_MAX;

  void add_producers(const Node& node, std::map<size_t, const Node*>& to) const {
    for (const ValueId input : node.inputs) {
      if (input != kAbsent && places_[input] != kNowhere)
        to.emplace(places_[input], nodes_[places_[input]]);
    }
  }

  const Module& module_;
  std::vector<const Node*> nodes_;
  std::vector<const Node*> readers_;
  // By value: where its producer is in `nodes_`.
  std::vector<size_t> places_;
};

Sources sources_of(const Module& part) {
  Sources sources;
  for (const ir::Value& value : part.values) {
    if (!value.constant) continue;
    sources.bytes += value.constant.bytes();
    sources.elements += value.constant.size();
    if (value.constant.size() > sources.largest.size()) sources.largest = value.constant;
  }
  return sources;
}

// Nothing if they have more than `most` elements in all, or are no tensors, or the run fails. That
// is an error only if a run of the whole model gets there.
std::vector<Tensor> results_of(Module part, int64_t most) {
  for (const Port& port : part.outputs) {
    const bool is_known = port.shape && !port.shape->contains(kDynamic);
    if (is_container(port.dtype) || (is_known && port.shape->elements() > most)) return {};
  }
  ThreadPool pool(1);
  std::vector<Tensor> results;
  try {
    results = reference::compile_strict(std::move(part))->run({}, pool);
  } catch (const Error&) {
    return {};
  }
  for (Tensor& result : results) {
    most -= result.size();
    if (most < 0) return {};
    result = paged_out(result.contiguous());
  }
  return results;
}

using Results = std::map<ValueId, Tensor>;

void note_results(const Node& node, const std::vector<Tensor>& tensors, Results& results) {
  auto next = tensors.begin();
  for (const ValueId output : node.outputs) {
    if (output != kAbsent && next != tensors.end()) results[output] = *next++;
  }
}

void replace_by_constants(Module& module, const Results& results) {
  if (results.empty()) return;
  Rewriter::apply(module, [&](Rewriter&, Node& node) {
    if (node.outputs.empty() || !results.contains(node.outputs.back())) return false;
    for (const ValueId output : node.outputs) {
      if (output == kAbsent) continue;
      const Tensor& result = results.at(output);
      module.values[output].type = {result.dtype(), result.shape()};
      module.values[output].constant = result;
    }
    return true;
  });
  eliminate_dead_code(module);
}

}  // namespace

void fold_computed_weights(Module& module, FunctionRef<bool(const Node&)> pinned) {
  const ConstantNodes nodes(
      module, [&](const Node& node) { return node.op != Op::DequantizeLinear && !pinned(node); });
  Results results;
  for (const Node* node : nodes.read_by([](const Node&) { return true; })) {
    Module part = nodes.cut_out(*node);
    const int64_t most = sources_of(part).bytes / size_of(element_of(part.outputs[0].dtype));
    note_results(*node, results_of(std::move(part), most), results);
  }
  replace_by_constants(module, results);
}

StoredTypes decode_weights(Module& module, FunctionRef<bool(const Node&)> pinned) {
  const ConstantNodes nodes(module, [&](const Node& node) { return !pinned(node); });
  const auto reads_weights = [](const Node& node) {
    return node.op == Op::Gather || ops::definition(node.op).role == ops::Role::kProduct;
  };
  Results results;
  StoredTypes stored;
  for (const Node* node : nodes.read_by(reads_weights)) {
    const ValueId result = node->outputs.back();
    if (!is_float(module.dtype(result)) || module.rank(result).value_or(2) < 2) continue;
    Module part = nodes.cut_out(*node);
    const Sources sources = sources_of(part);
    note_results(*node, results_of(std::move(part), sources.elements), results);
    for (const ValueId output : node->outputs) {
      if (results.contains(output)) stored[output] = sources.largest.dtype();
    }
  }
  replace_by_constants(module, results);
  return stored;
}

}  // namespace narrowcast::passes
