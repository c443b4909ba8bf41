#include "backends/cpu/compile.h"

#include "backends/cpu/cost_model.h"
#include "backends/cpu/fusions.h"
#include "backends/cpu/integer_matmul.h"
#include "backends/cpu/kernels.h"
#include "kernels/chain.h"
#include "passes/passes.h"
#include "rewrite/expand.h"
#include "rewrite/noise.h"
#include "rewrite/rewriter.h"
#include "runtime/interpreted_program.h"
#include "tensor/arena.h"

namespace narrowcast::cpu {
namespace {

// Operators that have an expansion, and a kernel that is faster than its parts.
bool runs_whole(const Module& module, const Node& node) {
  return (node.op == Op::Softmax || node.op == Op::LogSoftmax || node.op == Op::Trilu) &&
         module.dtype(node.inputs[0]) == DType::kF32 &&
         !(node.op == Op::Trilu && module.constant(node.inputs[0]));
}

void expand_all_but_kernels(Module& module) {
  expand(module, [&](const Node& node) {
    return node.op == Op::MatMulInteger || node.op == Op::ConvInteger ||
           node.op == Op::Recurrence || runs_whole(module, node);
  });
}

// The integer products and recurrences that no kernel took.
void expand_the_rest(Module& module) {
  expand(module, [&](const Node& node) {
    return suits_integer_matmul(module, node) || runs_whole(module, node);
  });
}

// Each product's weights go as soon as they are packed, so the model is never in memory twice.
void pack_weights(Module& module) {
  Rewriter::apply(module, [&](Rewriter&, Node& node) {
    if (node.op == Op::FusedProduct || node.op == Op::FusedRecurrence)
      node.plan = kernel_for(module, node);
    return false;
  });
  for (ir::Value& value : module.values) {
    if (value.constant) value.constant = value.constant.contiguous();
  }
}

// The boolean inputs that only logic and selections read, which spares a pass to check their bytes.
std::vector<size_t> find_lenient_inputs(const Module& module) {
  std::vector<int> other_uses = ir::count_uses(module);
  ir::for_each_node(module.graph, [&](const Node& node) {
    const auto* chain = std::any_cast<kernels::Chain>(&node.plan);
    for (size_t i = 0; chain && i < node.inputs.size(); ++i) {
      if (node.inputs[i] != kAbsent && chain->takes_any_byte_for_true(i))
        --other_uses[node.inputs[i]];
    }
  });
  std::vector<size_t> lenient;
  for (size_t i = 0; i < module.graph.inputs.size(); ++i) {
    if (other_uses[module.graph.inputs[i]] == 0) lenient.push_back(i);
  }
  return lenient;
}

std::unique_ptr<runtime::Program> build(Module module, Rounding rounding) {
  lower(module, rounding);
  const WeightSlabs slabs;
  passes::run(module, {{"fuse bands", fuse_bands}});
  pack_weights(module);
  return std::make_unique<runtime::InterpretedProgram>(module, &kernel_for,
                                                       find_lenient_inputs(module));
}

class CpuBackend final : public runtime::Backend {
 public:
  std::unique_ptr<runtime::Program> compile(Module module) const override {
    return cpu::compile(std::move(module));
  }
  std::unique_ptr<runtime::Program> simulate_strict(Module module) const override {
    return build(std::move(module), Rounding::kEveryNode);
  }
  runtime::CostModel cost_model() const override { return cycles_of; }
};

}  // namespace

void lower(Module& module, Rounding rounding) {
  const std::vector<DType> declared = widen(module, DType::kF32, rounding);
  passes::run(
      module,
      {
          {"fuse fixed point", fuse_fixed_point},
          {"fuse group norms", fuse_group_norms},
          {"expand",
           [&](Module& widened) {
             expand_all_but_kernels(widened);
             mark_bf16_products(widened, declared);
           }},
          {"vary noise in loops", vary_noise_in_loops, Op::Loop},
          {"fold constants", passes::fold_constants},
          {"lift", passes::lift},
          {"simplify arithmetic", simplify_arithmetic, Op::Pow},
          {"make codes unsigned", make_codes_unsigned, Op::Quantize},
          {"merge duplicates", passes::merge_duplicates},
          {"fuse row rounding", [=](Module& lifted) { fuse_row_rounding(lifted, rounding); }},
          {"upsample codes", upsample_codes, Op::ConvTranspose},
          {"move codes", move_codes, Op::Quantize},
          {"fuse activations", [&](Module& lowered) { fuse_activations(lowered, declared); }},
          {"fuse normalizations", fuse_normalizations, Op::ReduceMean},
          {"fuse attention", fuse_attention, Op::Softmax},
          {"fuse products", fuse_products},
          {"fuse recurrences", fuse_recurrences, Op::Recurrence},
          {"expand the rest", expand_the_rest},
          {"lift the rest", passes::lift},
          {"gather codes", gather_codes, Op::Gather},
          {"fold the rest", passes::fold_constants_eagerly},
          {"fuse the products left", fuse_products},
          {"fuse reductions", fuse_reductions},
          {"fuse code arithmetic", fuse_code_arithmetic, Op::Dequantize},
          {"fuse rotary", fuse_rotary, Op::Neg},
          {"fuse chains", fuse_chains},
          {"fuse post-ops", fuse_post_ops, Op::FusedReduction},
          {"fuse extremes", fuse_extremes, Op::Quantize},
      });
}

std::unique_ptr<runtime::Program> compile_integers_only(Module module, Rounding rounding) {
  widen(module, DType::kF64, rounding);
  passes::run(module, {{"fuse fixed point", fuse_fixed_point},
                       {"expand", [](Module& widened) { expand(widened); }},
                       {"fold constants", passes::fold_constants}});
  pack_weights(module);
  return std::make_unique<runtime::InterpretedProgram>(module, &kernel_for);
}

std::unique_ptr<runtime::Program> compile(Module module) {
  return build(std::move(module), Rounding::kAtCasts);
}

const runtime::Backend& backend() {
  static const CpuBackend kBackend;
  return kBackend;
}

}  // namespace narrowcast::cpu
