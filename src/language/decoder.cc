#include "language/decoder.h"

#include <numeric>

#include "base/arithmetic.h"
#include "base/errors.h"
#include "narrowcast/interruption.h"
#include "tensor/arena.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::language {
namespace {

bool is_linear(const Node& node) { return std::any_cast<LinearPlan>(&node.plan) != nullptr; }

// Room for the rounded rows of the deepest product.
Tensor room_for_codes(const Module& graph) {
  int64_t depth = 0;
  for (const Node& node : graph.graph.nodes) {
    if (is_linear(node))
      depth = std::max(depth, graph.shape(node.inputs[0]).value_or(Shape{}).elements());
  }
  const int64_t row_bytes = divide_up(depth, kernels::kBlockLength) * sizeof(kernels::RowBlock);
  return Tensor::zeros(DType::kU8, {kMostRows + kernels::kRowsInBlockTile, row_bytes});
}

kernels::TokenRows from_row(const Tensor& rows, int64_t first) {
  return {rows.mutable_data<float>() + (first * rows.strides()[0]), rows.strides()[0]};
}

}  // namespace

Decoder::Decoder(Module graph, const Arithmetic& arithmetic, ThreadPool& pool) : pool_(pool) {
  const WeightSlabs slabs;
  RowBuffers buffers(graph);
  RowStepBinder binder(graph, buffers);
  for (const ValueId input : graph.graph.inputs) inputs_.push_back(buffers.allocate(input));
  const Tensor codes = room_for_codes(graph);
  std::map<ValueId, std::vector<Node*>> linears_by_input;
  const Node* head = nullptr;
  for (Node& node : graph.graph.nodes) {
    if (is_linear(node)) head = linears_by_input[node.inputs[0]].emplace_back(&node);
  }
  for (const Node& node : graph.graph.nodes) {
    if (node.op == Op::FusedAttention) {
      Attention attention{{std::any_cast<kernels::CausalAttention>(node.plan), arithmetic.cache}};
      for (size_t i = 0; i < 3; ++i) attention.rows[i] = binder.flat(node.inputs[i]);
      attention.rows[3] = buffers.allocate(node.output());
      stages_.push_back({binder.take(), {}, std::move(attention)});
    } else if (is_linear(node)) {
      Linears linears(binder.flat(node.inputs[0]), codes);
      for (Node* sibling : linears_by_input[node.inputs[0]]) {
        // Its weights go as soon as they are packed, so the model is never in memory twice.
        const std::any plan = std::exchange(sibling->plan, {});
        linears.add(std::any_cast<const LinearPlan&>(plan), buffers.allocate(sibling->output()),
                    arithmetic.rounds_rows, sibling == head ? arithmetic.screen_bits : 0);
      }
      stages_.push_back({binder.take(), std::move(linears)});
    } else if (node.op != Op::FusedProduct || node.plan.has_value()) {
      binder.bind(node);
    }
    buffers.release(node);
  }
  logits_ = binder.flat(graph.graph.outputs[0]);
  stages_.push_back({binder.take()});
  for (Stage& stage : stages_) {
    if (stage.attention) last_attention_ = &stage;
    Footprint& footprint = stage.alone.footprint;
    footprint.add(stage.alone.steps);
    if (stage.linears) stage.linears->add_to(footprint);
    if (&stage != &stages_.back()) footprint.add(&stage + 1, sizeof stage);
  }
}

bool Decoder::is_batch_invariant() const {
  return std::ranges::all_of(stages_, [](const Stage& stage) {
    return !stage.linears || stage.linears->is_batch_invariant();
  });
}

void Decoder::check_tokens(std::span<const Token> tokens) const {
  for (const Token token : tokens) {
    if (token < 0 || token >= vocabulary())
      fail("there is no token {} in the model's vocabulary of {}", token, vocabulary());
  }
}

void Decoder::run_rows(std::span<const Token> tokens, int64_t position, int64_t scored) {
  constexpr int64_t kRowsTogether = 2;
  constexpr double kStepCost = 300;
  const int64_t end = std::ssize(tokens);
  std::vector<Token> positions(end);
  std::iota(positions.begin(), positions.end(), position);
  for (size_t i = 0; i < inputs_.size(); ++i) {
    convert_elements(DType::kI32, i == 0 ? tokens.data() : positions.data(), 1, inputs_[i].dtype(),
                     inputs_[i].mutable_data(), end);
  }
  int64_t first = 0;
  for (Stage& stage : stages_) {
    stage.alone.footprint.fetch();
    if (stage.attention) stage.attention->cache.fetch(position);
    const double cost = kStepCost * static_cast<double>(stage.alone.steps.size() + 1);
    pool_.run_ranges(end - first, kRowsTogether, cost, [&](int64_t begin, int64_t stop) {
      for (const RowStep& step : stage.alone.steps) step(first + begin, first + stop);
      if (stage.linears) stage.linears->round(first + begin, first + stop);
    });
    if (stage.linears) {
      const Linears& linears = *stage.linears;
      for (size_t i = 0; observer_ && i < linears.products().size(); ++i)
        observer_(linears.products()[i], sliced(linears.rows(), 0, first, end - first));
      linears.run(first, end, pool_);
    }
    auto& attention = stage.attention;
    if (!attention) continue;
    auto& [cache, rows] = *attention;
    cache.store(from_row(rows[1], 0), from_row(rows[2], 0), position, end, pool_);
    // From here on, no token bears on another.
    if (&stage == last_attention_) first = end - scored;
    if (first == end) return;
    cache.attend(from_row(rows[0], first), position + first, end - first, from_row(rows[3], first),
                 pool_);
  }
}

int64_t Decoder::run(std::span<const Token> text, int64_t scored, LogitsVisitor visit) {
  const int64_t first_scored = std::ssize(text) - scored;
  const int64_t reused =
      std::ranges::mismatch(cached_, text.first(first_scored)).in1 - cached_.begin();
  cached_.resize(reused);
  check_tokens(text.subspan(reused));
  for (int64_t position = reused; position < std::ssize(text); position += kMostRows) {
    Interruption::check();
    const int64_t count = std::min(kMostRows, std::ssize(text) - position);
    const int64_t wanted = std::clamp<int64_t>(position + count - first_scored, 0, count);
    const std::span tokens = text.subspan(position, count);
    run_rows(tokens, position, wanted);
    cached_.insert(cached_.end(), tokens.begin(), tokens.end());
    if (wanted > 0) visit(sliced(logits_, 0, count - wanted, wanted));
  }
  return reused;
}

}  // namespace narrowcast::language
