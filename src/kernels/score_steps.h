#pragma once

#include <span>
#include <vector>

#include "kernels/attention.h"
#include "kernels/epilogue.h"
#include "kernels/matrices.h"

namespace narrowcast::kernels {

/// Turns a few rows of queries into attention's weights.
class Weigher {
 public:
  /// The scores have shape `batch` + [rows, length].
  Weigher(std::span<const ScoreStep> steps, const Shape& batch, int64_t rows, int64_t length);

  /// True if the mask hides the last keys from some rows, as a causal mask does, and skipping them
  /// pays.
  bool ends_early() const { return ends_early_; }
  /// From this key on, the weights of these rows are zero, so long as the keys are finite.
  int64_t end_of(int64_t matrix, int64_t first, int64_t count) const;

  /// Writes a dense row for each query, with a weight for each of `keys`, which may be the first
  /// few. Keys in int16 have a scale each.
  void weigh(const Patches& queries, const Panels& keys, const float* key_scales, int64_t matrix,
             int64_t first, float* weights) const;
  /// The same for one query, from its products with the keys.
  void weigh(std::span<float> products, int64_t matrix, int64_t index) const;

 private:
  struct Bound {
    ScoreStep::Kind kind;
    /// The factor or the filler.
    float number;
    Matrices operand;
    /// The operand has one entry for each row.
    bool whole_rows = false;
  };

  void find_ends(const Tensor& mask, const Shape& batch, int64_t rows);
  Epilogue epilogue_for(int64_t matrix, int64_t first, float* weights, int64_t length) const;
  void apply_the_rest(int64_t matrix, int64_t first, int64_t rows, float* weights, int64_t length,
                      bool is_coarse) const;
  static void apply(const Bound& step, int64_t matrix, int64_t index, std::span<float> row);

  /// The first steps are fused into the product's epilogue.
  Epilogue epilogue_;
  std::vector<Bound> steps_;
  Matrices ends_;
  bool ends_early_ = false;
};

}  // namespace narrowcast::kernels
