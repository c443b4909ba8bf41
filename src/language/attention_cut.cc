#include "language/attention_cut.h"

#include <numeric>
#include <ranges>

#include "base/errors.h"
#include "ops/registry.h"
#include "passes/matching.h"
#include "reference/reference.h"
#include "tensor/reader.h"

namespace narrowcast::language {
namespace {

using kernels::CausalAttention;

// Nodes that each have one operand that is not a constant, from the last to the first.
using Path = std::vector<const Node*>;

ValueId only_variable(const Module& module, const Node& node) {
  ValueId found = kAbsent;
  for (const ValueId input : node.inputs) {
    if (input == kAbsent || module.constant(input)) continue;
    if (found != kAbsent) return kAbsent;
    found = input;
  }
  return found;
}

// Follows such nodes back, and leaves `value` at the first that is none.
Path path_to(const Rewriter& rw, ValueId& value) {
  Path path;
  for (const Node* node = rw.producer(value); node; node = rw.producer(value)) {
    const ValueId operand = only_variable(rw.module(), *node);
    if (operand == kAbsent || node->outputs.size() != 1 || node->op == Op::Softmax ||
        node->op == Op::MatMul || !ops::definition(node->op).infer) {
      break;
    }
    path.push_back(node);
    value = operand;
  }
  return path;
}

Tensor run_path(const Module& module, const Path& path, Tensor x) {
  ThreadPool pool(1);
  for (const Node* step : std::views::reverse(path)) {
    std::vector<const Tensor*> operands;
    for (const ValueId input : step->inputs)
      operands.push_back(input == kAbsent || module.constant(input) ? module.constant(input) : &x);
    x = reference::evaluate(step->op, operands, step->attributes, pool);
  }
  return x;
}

// What a node multiplies by, if it only scales.
std::optional<double> factor_of(const Module& module, const Node& node) {
  const bool scales = node.op == Op::Mul || (node.op == Op::Div && module.constant(node.inputs[1]));
  const Tensor* constant =
      scales ? module.constant(node.inputs[module.constant(node.inputs[1]) ? 1 : 0]) : nullptr;
  if (!constant || constant->size() != 1) return std::nullopt;
  return node.op == Op::Mul ? scalar_of<double>(*constant) : 1 / scalar_of<double>(*constant);
}

bool only_moves(const Node* node) {
  return node->op == Op::Cast || ops::definition(node->op).role == ops::Role::kMovement;
}

// Keys or values, on their way from the cache to a product.
struct CacheRead {
  ValueId appended = kAbsent;
  // With the new token.
  Shape whole;
  Path moves;
  double factor = 1;
};

std::optional<CacheRead> find_cache_read(const Rewriter& rw, ValueId value,
                                         const ValueIds& caches) {
  const Module& module = rw.module();
  CacheRead read{.moves = path_to(rw, value)};
  const Node* concat = rw.producer(value, Op::Concat);
  if (!concat || concat->inputs.size() != 2) return std::nullopt;
  ValueId past = concat->inputs[0];
  while (const Node* cast = rw.producer(past, Op::Cast)) past = cast->inputs[0];
  if (std::ranges::count(caches, past) == 0) return std::nullopt;
  read.appended = concat->inputs[1];
  read.whole = module.shape(value).value_or(Shape{});
  if (read.whole.size() != 4 || read.whole.contains(kDynamic) ||
      module.shape(read.appended) != Shape{1, read.whole[1], 1, read.whole[3]}) {
    return std::nullopt;
  }
  std::erase_if(read.moves, [&](const Node* node) {
    read.factor *= factor_of(module, *node).value_or(1);
    return node->op == Op::Cast || factor_of(module, *node);
  });
  return std::ranges::all_of(read.moves, only_moves) ? std::optional(read) : std::nullopt;
}

// Whether the product sees all of each head, and copies of a head side by side.
bool repeats_heads_in_order(const Module& module, const CacheRead& read, bool transposed) {
  std::vector<int64_t> places(read.whole.elements());
  std::iota(places.begin(), places.end(), 0);
  const auto seen =
      run_path(module, read.moves, Tensor::of(read.whole, places)).to_vector<int64_t>();
  const int64_t tokens = read.whole[2];
  const int64_t size = read.whole[3];
  if (seen.empty() || seen.size() % places.size() != 0) return false;
  const auto copies = static_cast<int64_t>(seen.size() / places.size());
  for (int64_t i = 0; i < std::ssize(seen); ++i) {
    const int64_t within = i % (tokens * size);
    const int64_t place = transposed ? (within % tokens * size) + (within / tokens) : within;
    if (seen[i] != (i / (tokens * size) / copies * tokens * size) + place) return false;
  }
  return true;
}

// How many of the last `tokens` a mask leaves open.
int64_t window_of(const Tensor& bias, int64_t tokens) {
  constexpr float kMasked = -1000;
  const std::vector<float> all = bias.to_vector<float>();
  const auto is_masked = [](float x) { return x <= kMasked; };
  const int64_t closed = std::ranges::find_if_not(all, is_masked) - all.begin();
  bool is_window = closed < tokens && (all.size() == 1 || bias.shape().back() == tokens);
  for (int64_t i = 0; i < std::ssize(all); ++i)
    is_window = is_window && (i % tokens < closed ? is_masked(all[i]) : all[i] == 0);
  if (!is_window) fail("its attention has a bias or a mask other than a causal window");
  return closed == 0 ? CausalAttention{}.window : tokens - closed;
}

// Reads what lies between the first product and the softmax.
void read_scores(const Module& module, const Path& steps, int64_t tokens, CausalAttention& plan) {
  Path masks;
  for (const Node* step : std::views::reverse(steps)) {
    const Op op = step->op;
    if (const std::optional<double> factor = factor_of(module, *step)) {
      (plan.cap == 0 ? plan.scale : plan.cap) *= static_cast<float>(*factor);
    } else if (op == Op::Tanh && plan.cap == 0 && masks.empty()) {
      plan.cap = 1;
    } else if (op == Op::Add || op == Op::Where) {
      masks.insert(masks.begin(), step);
    } else if (op != Op::Cast && op != Op::Reshape) {
      fail("its attention scores pass through {}", step->origin);
    }
  }
  plan.window = window_of(run_path(module, masks, Tensor::scalar(0.0F)), tokens);
}

// Exporters put zeros in place of the NaN of a row that is all masked, which no decoder's is.
const Node* softmax_behind(const Rewriter& rw, ValueId value) {
  while (const Node* node = rw.producer(value)) {
    if (node->op == Op::Softmax) return node;
    const Node* test = node->op == Op::Where ? rw.producer(node->inputs[0], Op::IsNaN) : nullptr;
    if (!test && node->op != Op::Cast && node->op != Op::Reshape) break;
    value = node->inputs[test ? 2 : 0];
  }
  return nullptr;
}

bool cut_one(Rewriter& rw, const Node& node, const ValueIds& caches, bool checks_heads) {
  const Module& module = rw.module();
  const Node* softmax = node.op == Op::MatMul ? softmax_behind(rw, node.inputs[0]) : nullptr;
  if (!softmax) return false;
  ValueId scores = softmax->inputs[0];
  const Path steps = path_to(rw, scores);
  const Node* product = rw.producer(scores, Op::MatMul);
  const auto keys = product ? find_cache_read(rw, product->inputs[1], caches) : std::nullopt;
  const auto values = find_cache_read(rw, node.inputs[1], caches);
  if (!keys || !values) return false;
  const ValueId queries = product->inputs[0];
  const Shape shape = module.shape(queries).value_or(Shape{kDynamic});
  const int64_t size = keys->whole[3];
  if (values->whole != keys->whole || values->factor != 1 || shape.contains(kDynamic) ||
      shape.back() != size || size > CausalAttention::kLongestHead ||
      shape.elements() % (keys->whole[1] * size) != 0 || module.shape(node.output()) != shape ||
      !passes::is_last_axis(module, softmax->inputs[0], softmax->attributes.integer("axis", -1)) ||
      (checks_heads && !(repeats_heads_in_order(module, *keys, true) &&
                         repeats_heads_in_order(module, *values, false)))) {
    fail("its attention's heads are not laid out as in multi-head or grouped-query attention");
  }
  CausalAttention plan{shape.elements() / size, keys->whole[1], size,
                       static_cast<float>(keys->factor)};
  read_scores(module, steps, keys->whole[2], plan);
  rw.emit({.op = Op::FusedAttention,
           .inputs = {queries, rw.cast(keys->appended, DType::kF32),
                      rw.cast(values->appended, DType::kF32)},
           .outputs = node.outputs,
           .plan = plan});
  return true;
}

}  // namespace

void cut_attention(Module& module, const ValueIds& caches, bool checks_heads) {
  Rewriter::apply(module, [&](Rewriter& rw, Node& node) {
    // A fused node keeps its result's type, which must therefore be up to date.
    if (node.op == Op::MatMul) module.values[node.output()].type = rw.infer(node)[0];
    return cut_one(rw, node, caches, checks_heads);
  });
}

}  // namespace narrowcast::language
