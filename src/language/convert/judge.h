#pragma once

#include "analysis/loss.h"
#include "language/decoder.h"
#include "narrowcast/progress.h"
#include "samples/tensor_file.h"

namespace narrowcast::language {

struct Measured {
  /// The mean over the tokens, of the short passages or of the long ones, whichever is more.
  double error = 0;
  /// What that may be on new passages from the same source.
  double bound = 0;
};

/// Measures decoders against the FP64 reference's logits, which it keeps on disk.
class Judge {
 public:
  /// `original` has only its logits as outputs. `pool` must outlive the judge.
  Judge(const ir::Module& original, std::vector<Tokens> passages, const Metric& metric,
        ThreadPool& pool, const Progress& progress);

  const analysis::Loss& loss() const { return loss_; }

  /// On passages with about `most_tokens` tokens in all.
  Measured measure(Decoder& decoder, int64_t most_tokens = INT64_MAX) const;

 private:
  int64_t first_judged(size_t passage) const;
  analysis::Term compare(const Tensor& got, const Tensor& expected) const;

  std::vector<Tokens> passages_;
  analysis::Loss loss_;
  ThreadPool& pool_;
  /// Logits are large, so those of one token in so many are judged.
  int64_t stride_;
  TensorFile references_;
};

}  // namespace narrowcast::language
