#pragma once

#include "kernels/cached_attention.h"
#include "language/arithmetic.h"
#include "language/linears.h"
#include "language/row_steps.h"
#include "narrowcast/generation.h"

namespace narrowcast::language {

/// A language model that is ready to run, with its cache. Every buffer has its place and every node
/// its kernel, so a step does little but read the weights. One thread calls it at a time.
class Decoder {
 public:
  /// Is shown the logits of some consecutive tokens, [tokens, vocabulary], while they are valid.
  using LogitsVisitor = FunctionRef<void(const Tensor& logits)>;
  /// Is shown the rows that a MatMul with constant weights reads, known by its result.
  using RowsObserver = std::function<void(ir::ValueId product, const Tensor& rows)>;

  /// `graph` is from token_graph(). `pool` must outlive it.
  Decoder(ir::Module graph, const Arithmetic& arithmetic, ThreadPool& pool);

  int64_t vocabulary() const { return logits_.shape()[1]; }
  /// Whether a token's logits have the same bits however many tokens are run at once.
  bool is_batch_invariant() const;
  /// Fails for one that is not in the vocabulary.
  void check_tokens(std::span<const Token> tokens) const;
  void observe(RowsObserver observer) { observer_ = std::move(observer); }

  /// Finds the logits of the last `scored` tokens of `text`. What the cache holds of its start is
  /// not run again; returns how many tokens that is.
  int64_t run(std::span<const Token> text, int64_t scored, LogitsVisitor visit);

 private:
  struct Attention {
    kernels::KeyValueCache cache;
    /// Queries, keys, values and results.
    std::array<Tensor, 4> rows;
  };
  /// Steps that treat each token alone, and then perhaps one that does not.
  struct Stage {
    RowSteps alone;
    std::optional<Linears> linears;
    std::optional<Attention> attention;
  };

  void run_rows(std::span<const Token> tokens, int64_t position, int64_t scored);

  ThreadPool& pool_;
  /// The tokens, and their positions.
  std::vector<Tensor> inputs_;
  std::vector<Stage> stages_;
  const Stage* last_attention_ = nullptr;
  Tensor logits_;
  /// Those whose keys and values the caches hold.
  Tokens cached_;
  RowsObserver observer_;
};

}  // namespace narrowcast::language
