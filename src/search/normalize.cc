#include "search/normalize.h"

#include "analysis/calibration.h"
#include "passes/equal_constants.h"
#include "passes/loop_invariants.h"
#include "passes/passes.h"
#include "quantize/shared_weights.h"
#include "rewrite/expand.h"
#include "search/pins.h"

namespace narrowcast::search {
namespace {

// Readers of one constant decide together, which would be a poor price for a norm's gains.
bool is_large_weights(const Tensor& constant) {
  return constant.rank() >= 2 && constant.size() >= quantize::kFewestShared;
}

// Tells which nodes must not be folded. Sizes and conditions are exact, so they may be in any case.
auto unfoldable(const ir::Module& module, const Request& request) {
  return [&module, &request](const ir::Node& node) {
    const ir::ValueId result = analysis::key_of(node);
    return result != ir::kAbsent && module.dtype(result) != DType::kI64 &&
           module.dtype(result) != DType::kBool && is_pinned(module, node, request);
  };
}

// An Einsum with weights becomes a MatMul with a matrix of them, which has quantised recipes.
void spell_out_einsums(ir::Module& module, const Request& request) {
  const auto is_weights = [&](ir::ValueId input) { return module.constant(input) != nullptr; };
  bool any = false;
  expand(module, [&](const ir::Node& node) {
    const bool expands = node.op == ir::Op::Einsum && node.inputs.size() == 2 &&
                         std::ranges::any_of(node.inputs, is_weights) &&
                         !is_pinned(module, node, request);
    any |= expands;
    return !expands;
  });
  if (any) passes::fold_constants_except(module, unfoldable(module, request));
}

}  // namespace

ir::Module normalize(ir::Module module, const Target& target, const Request& request) {
  const auto stays = unfoldable(module, request);
  passes::run(
      module,
      {{"hoist loop invariants", passes::hoist_loop_invariants},
       {"fold constants", [&](ir::Module& m) { passes::fold_constants_except(m, stays); }},
       {"fold computed weights", [&](ir::Module& m) { passes::fold_computed_weights(m, stays); }}});
  const bool quantizes = target.half_arithmetic() == DType::kNone;
  if (quantizes) spell_out_einsums(module, request);
  passes::eliminate_dead_code(module);
  passes::merge_equal_constants(module, &is_large_weights);
  if (quantizes) {
    passes::fold_into_convs(module,
                            [&](const ir::Node& node) { return is_pinned(module, node, request); });
    passes::eliminate_dead_code(module);
  }
  return module;
}

bool has_stored_codes(const ir::Module& original, const ir::Module& normalized) {
  const auto quantizers_in = [](const ir::Module& module) {
    int count = 0;
    ir::for_each_node(module.graph, [&](const ir::Node& node) {
      count += node.op == ir::Op::QuantizeLinear ? 1 : 0;
    });
    return count;
  };
  return quantizers_in(normalized) < quantizers_in(original);
}

Decoded decoded(ir::Module normalized, const Target& target, const Request& request) {
  // Such weights take 16 bits or fewer already.
  if (target.half_arithmetic() != DType::kNone) return {std::move(normalized), {}};
  passes::StoredTypes stored = passes::decode_weights(normalized, unfoldable(normalized, request));
  if (!stored.empty()) passes::share_equal_constants(normalized, &is_large_weights);
  return {std::move(normalized), std::move(stored)};
}

}  // namespace narrowcast::search
