#pragma once

#include "kernels/block_product.h"
#include "language/footprint.h"
#include "language/token_graph.h"

namespace narrowcast::language {

/// Products with constant weights that read the same rows, such as those for queries, keys and
/// values. The rows are rounded once, and threads share out all of them as one job.
class Linears {
 public:
  /// `rows` are [kMostRows, depth]. `codes` has room for as many rows of RowBlocks.
  Linears(Tensor rows, Tensor codes) : rows_(std::move(rows)), codes_(std::move(codes)) {}

  /// Packs the weights. With `rounds_rows` they run on the integer kernel if they can, and with
  /// `screen_bits` as well only their largest results are exact.
  void add(const LinearPlan& plan, Tensor result, bool rounds_rows, int screen_bits);

  const Tensor& rows() const { return rows_; }
  /// The LinearPlan::product of each.
  const ir::ValueIds& products() const { return products_; }
  /// Whether a row's result has the same bits whatever rows come with it.
  bool is_batch_invariant() const;
  void add_to(Footprint& footprint) const;

  /// The part of run() that treats each row alone. It comes first.
  void round(int64_t first, int64_t end) const;
  void run(int64_t first, int64_t end, ThreadPool& pool) const;

 private:
  struct InFloats {
    kernels::PackedWeights weights;
    std::vector<float> scales;
    std::vector<float> bias;
    Tensor result;
  };
  struct InIntegers {
    kernels::BlockMatrix weights;
    /// Where `weights` are only a screen.
    std::optional<kernels::BlockCodes> exact;
    std::vector<float> bias;
    Tensor result;
  };

  kernels::RowBlock* codes(int64_t row) const;
  void run(const InFloats& product, int64_t first, int64_t end, ThreadPool& pool) const;
  void rescore(const InIntegers& product, int64_t row) const;

  Tensor rows_;
  Tensor codes_;
  ir::ValueIds products_;
  std::vector<InFloats> in_floats_;
  std::vector<InIntegers> in_integers_;
};

}  // namespace narrowcast::language
