#include "repairs/range_safe.h"

#include "passes/passes.h"
#include "repairs/rules.h"
#include "rewrite/index_arithmetic.h"

namespace narrowcast::repairs {
namespace {

struct Entry {
  Rule rule;
  const char* description;
};

// Where two rules match, the earlier gives the better form. The products come before the norms
// that read them, and whole norms before their parts.
constexpr Entry kRules[] = {
    {use_softplus, "computes log(1 + exp(x)) as Softplus"},
    {use_log_softmax, "computes the logarithm of a softmax as LogSoftmax"},
    {use_log_sum_exp, "computes log(sum(exp(x))) as ReduceLogSumExp"},
    {use_softmax, "computes exp(x) / sum(exp(x)) as Softmax"},
    {clip_cubic_under_tanh, "clips the cubic's input where tanh is already 1"},
    {scale_before_product, "scales an operand before the product"},
    {shrink_weights, "scales the weights down by a power of two, and the result back up"},
    {postpone_gain, "applies a large gain later"},
    {shrink_selected_mask, "selects a smaller mask constant"},
    {shrink_added_mask, "adds a smaller mask constant, and keeps fully masked rows as they were"},
    {use_layer_norm, "computes a spelled-out layer norm as LayerNormalization"},
    {use_l2_norm, "computes the root of a sum of squares as ReduceL2"},
    {average_before_scaling, "takes a mean in place of a sum"},
    {rescale_under_root, "rescales by a power of two before squaring, and epsilon to match"},
    {use_guarded_l2_norm, "computes the root with ReduceL2, and guards it with epsilon's root"},
    {cancel_gains, "cancels a large gain between dividend and divisor"},
    {scale_before_squaring, "divides before squaring"},
    {rescale_squares, "rescales by a power of two before squaring"},
};

bool has_one_wide_result(const Module& module, const Node& node) {
  const DType dtype = module.dtype(node.output());
  return node.outputs.size() == 1 && is_float(dtype) && !is_half(dtype);
}

}  // namespace

std::vector<Repair> make_range_safe(Module& module, DType narrow,
                                    const analysis::Calibration& calibration) {
  const Ranges ranges(narrow, module, calibration);
  const std::vector<bool> computes_index = find_index_arithmetic(module);
  std::vector<Repair> repairs;
  for (const Entry& entry : kRules) {
    const bool changed = Rewriter::apply(module, [&](Rewriter& rw, Node& node) {
      const ValueId target = node.output();
      if (!has_one_wide_result(module, node) || !ranges.reached(target) || computes_index[target]) {
        return false;
      }
      const Term repaired = entry.rule(rw, ranges, node);
      if (!repaired) return false;
      rw.define(target, repaired.id);
      repairs.push_back({module.values[target].name, entry.description});
      return true;
    });
    if (changed) passes::eliminate_dead_code(module);
  }
  return repairs;
}

}  // namespace narrowcast::repairs
