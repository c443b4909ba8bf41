#include <deque>
#include <numeric>

#include "backends/cpu/fusions.h"
#include "kernels/chain.h"
#include "passes/matching.h"
#include "reference/reference.h"

namespace narrowcast::cpu {
namespace {

using kernels::Chain;
using kernels::Operation;

constexpr Op kTabulatedOperators[] = {Op::Abs,         Op::Add,
                                      Op::And,         Op::Atan,
                                      Op::Cast,        Op::Ceil,
                                      Op::Cos,         Op::Div,
                                      Op::Equal,       Op::Erf,
                                      Op::Exp,         Op::Floor,
                                      Op::Greater,     Op::Less,
                                      Op::LessOrEqual, Op::GreaterOrEqual,
                                      Op::Log,         Op::Maximum,
                                      Op::Minimum,     Op::Mul,
                                      Op::Neg,         Op::Not,
                                      Op::Or,          Op::Pow,
                                      Op::Round,       Op::Sign,
                                      Op::Reciprocal,  Op::Sigmoid,
                                      Op::Sin,         Op::Sqrt,
                                      Op::Sub,         Op::Tanh,
                                      Op::Where,       Op::FusedActivation};

void emit_instruction(Rewriter& rw, const Node& node, ValueIds inputs, Chain chain) {
  rw.emit({.op = Op::FusedChain,
           .inputs = std::move(inputs),
           .outputs = node.outputs,
           .plan = std::move(chain)});
}

// Follows values that are functions of one tensor of codes, by running their nodes on all codes.
class Tabulator {
 public:
  bool visit(Rewriter& rw, const Node& node) {
    const bool converts = (node.op == Op::Quantize || node.op == Op::Dequantize) &&
                          passes::constant_map(rw.module(), &node);
    if (!converts && std::ranges::count(kTabulatedOperators, node.op) == 0) return false;
    // Integer arithmetic might fail on a code that never comes.
    const DType dtype = rw.module().dtype(node.output());
    if (!converts && !is_float(dtype) && dtype != DType::kBool) return false;
    if (node.op == Op::Dequantize && !rw.module().constant(node.inputs[0]))
      known_.try_emplace(node.inputs[0], node.inputs[0], all_codes());
    const Function* function = tabulate(rw, node);
    if (!function || node.op != Op::Quantize) return false;
    emit_instruction(rw, node, {function->source},
                     {.instructions = {{Operation::kLookUp, {}, DType::kU8, DType::kU8}},
                      .table = function->values.to_vector<uint8_t>()});
    return true;
  }

 private:
  struct Function {
    Function(ValueId codes, Tensor all) : source(codes), values(std::move(all)) {}

    ValueId source;
    Tensor values;
  };

  static Tensor all_codes() {
    std::vector<uint8_t> codes(256);
    std::iota(codes.begin(), codes.end(), 0);
    return Tensor::of({256}, codes);
  }

  const Function* tabulate(const Rewriter& rw, const Node& node) {
    ValueId source = kAbsent;
    std::vector<const Tensor*> operands;
    for (const ValueId input : node.inputs) {
      const auto found = known_.find(input);
      if (found == known_.end()) {
        operands.push_back(rw.module().constant(input));
      } else if (source == kAbsent || source == found->second.source) {
        source = found->second.source;
        operands.push_back(&found->second.values);
      } else {
        return nullptr;
      }
    }
    if (source == kAbsent) return nullptr;
    std::deque<Tensor> scalars;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (known_.contains(node.inputs[i])) continue;
      if (!passes::scalar_beside(rw, node.inputs[i], source)) return nullptr;
      operands[i] = &scalars.emplace_back(operands[i]->view({}, {}));
    }
    return &known_.try_emplace(node.output(), source, evaluate(node, operands)).first->second;
  }

  Tensor evaluate(const Node& node, const std::vector<const Tensor*>& operands) {
    if (node.op != Op::FusedActivation)
      return reference::evaluate(node.op, operands, node.attributes, pool_);
    return kernels::run_chain({{{std::any_cast<kernels::Unary>(node.plan)}}}, operands, pool_);
  }

  std::map<ValueId, Function> known_;
  ThreadPool pool_{1};
};

// With larger gains, fp32 would lose a part of a code. With larger scales, the floats that the
// codes stand for might overflow, and a result depends on that.
bool suits_one_step(const std::array<Quantization, 3>& maps, bool multiplies, bool has_floats) {
  constexpr double kLargestGain = 64;
  constexpr float kLargestScale = 1e15F;
  const auto& [first, second, last] = maps;
  const double gain = multiplies ? double{first.scale} * second.scale
                                 : double{second.scale} + (has_floats ? 0 : first.scale);
  return gain / last.scale < kLargestGain && std::ranges::all_of(
                                                 maps,
                                                 [](const Quantization& map) {
                                                   return map.scale < kLargestScale &&
                                                          map.scale > 1 / kLargestScale;
                                                 });
}

bool fuse_sum_or_product(Rewriter& rw, const Node& quantize) {
  const Module& module = rw.module();
  const Node* node = quantize.op == Op::Quantize ? rw.sole_producer(quantize.inputs[0]) : nullptr;
  if (!node || (node->op != Op::Add && node->op != Op::Mul)) return false;
  const auto last = passes::constant_map(module, &quantize);
  for (size_t side = 0; last && side < 2; ++side) {
    const Node* a = rw.producer(node->inputs[side], Op::Dequantize);
    const Node* b = rw.producer(node->inputs[1 - side], Op::Dequantize);
    const auto first = passes::constant_map(module, a);
    const auto second = passes::constant_map(module, b);
    if (!second || (!first && !module.constant(node->inputs[side]))) continue;
    const bool multiplies = node->op == Op::Mul;
    const std::array maps{first.value_or(Quantization{1, 0}), *second, *last};
    if (!suits_one_step(maps, multiplies, !first)) return false;
    const Chain::Instruction step{
        multiplies ? Operation::kQuantizedProduct : Operation::kQuantizedSum,
        {0, 1, 1},
        first ? DType::kU8 : DType::kF32,
        DType::kU8};
    emit_instruction(rw, quantize, {first ? a->inputs[0] : node->inputs[side], b->inputs[0]},
                     {{step}, maps});
    return true;
  }
  return false;
}

}  // namespace

void fuse_code_arithmetic(Module& module) {
  Tabulator tabulator;
  Rewriter::apply(module, [&](Rewriter& rw, Node& node) {
    return tabulator.visit(rw, node) || fuse_sum_or_product(rw, node);
  });
}

}  // namespace narrowcast::cpu
