#include "backends/cpu/attention_kernel.h"
#include "backends/cpu/fusions.h"
#include "passes/matching.h"

namespace narrowcast::cpu {
namespace {

using ScoreKind = kernels::ScoreStep::Kind;

struct Step {
  ScoreKind kind;
  ValueId operand = kAbsent;
  float filler = 0;
  /// For kScale.
  bool divides = false;
};

bool is_matrices(const Module& module, ValueId value) {
  return module.dtype(value) == DType::kF32 && module.rank(value).value_or(0) >= 2;
}

// Walks back from the weights of the second product to the first, through what only attention
// reads.
class Matcher {
 public:
  explicit Matcher(Rewriter& rw) : rw_(rw), module_(rw.module()) {}

  bool fuse(const Node& second) {
    const Node* softmax = find_softmax(second.inputs[0]);
    if (!softmax) return false;
    const ValueId logits = softmax->inputs[0];
    if (!passes::is_last_axis(module_, logits, softmax->attributes.integer("axis", -1)))
      return false;
    steps_.push_back({ScoreKind::kSoftmax});
    const Node* first = find_product(logits, false);
    if (!first) return false;
    const ValueId queries = unscaled(first->inputs[0]);
    const ValueId keys = unscaled(first->inputs[1]);
    if (!is_matrices(module_, queries) || !is_matrices(module_, keys)) return false;

    ValueIds inputs{queries, keys, second.inputs[1]};
    AttentionPlan plan;
    for (size_t i = steps_.size(); i-- > 0;) {
      const Step& step = steps_[i];
      inputs.push_back(step.divides ? rw_.add(Op::Reciprocal, {step.operand}) : step.operand);
      plan.push_back({step.kind, step.filler});
    }
    rw_.emit({.op = Op::FusedAttention,
              .inputs = std::move(inputs),
              .outputs = second.outputs,
              .attributes = {{kMayRound,
                              first->attributes.flag(kMayRound) && second.attributes.flag(kMayRound)
                                  ? 1
                                  : 0}},
              .origin = first->origin,
              .plan = std::move(plan)});
    return true;
  }

 private:
  // A step, and the scores that it is applied to.
  using Match = std::pair<Step, ValueId>;

  // Exporters clear the rows that a mask hides wholly, which they find by their NaN or by the mask.
  const Node* find_softmax(ValueId weights) {
    const std::optional<Match> clearing = as_fill(rw_.sole_producer(weights));
    if (!clearing) return rw_.sole_producer(weights, Op::Softmax);
    const auto& [step, cleared] = *clearing;
    const Node* test = rw_.sole_producer(step.operand, Op::IsNaN);
    if (test && step.kind == ScoreKind::kFillIf && test->inputs[0] == cleared &&
        rw_.uses(cleared) == 2) {
      steps_.push_back({.kind = ScoreKind::kFillNaN, .filler = step.filler});
      return rw_.producer(cleared, Op::Softmax);
    }
    const std::optional<Shape>& shape = module_.shape(step.operand);
    if (!shape || shape->empty() || shape->back() != 1) return nullptr;
    steps_.push_back(step);
    return rw_.sole_producer(cleared, Op::Softmax);
  }

  // Leaves `steps_` as they were if it finds none.
  const Node* find_product(ValueId scores, bool only_scaling) {
    constexpr size_t kMostSteps = 10;
    const Node* node = rw_.sole_producer(scores);
    if (!node || steps_.size() >= kMostSteps) return nullptr;
    // A product with weights is better off packed once.
    if (node->op == Op::MatMul) return module_.rank(node->inputs[1]) == 2 ? nullptr : node;
    for (const auto& [step, before] : readings(*node)) {
      if (only_scaling && step.kind != ScoreKind::kScale) continue;
      steps_.push_back(step);
      const Node* product = find_product(before, only_scaling || step.kind == ScoreKind::kTanh);
      if (product) return product;
      steps_.pop_back();
    }
    return nullptr;
  }

  // The ways in which `node` may be a step.
  std::vector<Match> readings(const Node& node) const {
    if (node.op == Op::Tanh) return {{{ScoreKind::kTanh}, node.inputs[0]}};
    if (node.op == Op::Add) {
      return {{{ScoreKind::kAdd, node.inputs[1]}, node.inputs[0]},
              {{ScoreKind::kAdd, node.inputs[0]}, node.inputs[1]}};
    }
    if (const std::optional<Match> scaling = as_scaling(&node)) return {*scaling};
    if (const std::optional<Match> fill = as_fill(&node)) return {*fill};
    return {};
  }

  // The factor may be known only in a run, as when it comes from the size of a head.
  std::optional<Match> as_scaling(const Node* node) const {
    if (!node || (node->op != Op::Mul && node->op != Op::Div)) return std::nullopt;
    const bool divides = node->op == Op::Div;
    for (size_t side = 0; side < (divides ? 1U : 2U); ++side) {
      const ValueId factor = node->inputs[1 - side];
      const std::optional<Shape>& shape = module_.shape(factor);
      if (!shape || shape->elements() != 1) continue;
      return {
          {{.kind = ScoreKind::kScale, .operand = factor, .divides = divides}, node->inputs[side]}};
    }
    return std::nullopt;
  }

  std::optional<Match> as_fill(const Node* node) const {
    for (size_t side = 1; node && node->op == Op::Where && side < 3; ++side) {
      const ValueId kept = node->inputs[3 - side];
      if (const std::optional<double> filler =
              passes::scalar_beside(rw_, node->inputs[side], kept)) {
        const ScoreKind kind = side == 1 ? ScoreKind::kFillIf : ScoreKind::kFillUnless;
        return {{{kind, node->inputs[0], static_cast<float>(*filler)}, kept}};
      }
    }
    return std::nullopt;
  }

  // Queries or keys with their factors taken off, to be the first steps.
  ValueId unscaled(ValueId value) {
    const std::optional<Match> scaling = as_scaling(rw_.sole_producer(value));
    if (!scaling || !is_matrices(module_, scaling->second)) return value;
    steps_.push_back(scaling->first);
    return scaling->second;
  }

  Rewriter& rw_;
  const Module& module_;
  std::vector<Step> steps_;  // The last comes first.
};

bool fuse_attention_at(Rewriter& rw, Node& node) {
  return node.op == Op::MatMul && is_matrices(rw.module(), node.inputs[1]) &&
         Matcher(rw).fuse(node);
}

}  // namespace

void fuse_attention(Module& module) { Rewriter::apply(module, &fuse_attention_at); }

}  // namespace narrowcast::cpu
