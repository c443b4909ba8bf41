#pragma once

#include "analysis/gram.h"
#include "language/convert/importance.h"
#include "language/convert/matrices.h"
#include "language/decoder.h"
#include "quantize/input_transform.h"
#include "quantize/weight_rounding.h"

namespace narrowcast::language {

inline constexpr int kFewestWeightBits = 4;
inline constexpr int kMostWeightBits = 8;

/// Blocks of `bits` bits.
Encoding block_encoding(int bits);

/// What one group of matrices has multiplied.
struct RowStatistics {
  analysis::Gram gram;
  /// Only for the head.
  analysis::ChannelRanges channels;
  double rows = 0;
};

/// By group, over all of `passages`.
std::vector<RowStatistics> calibrate(Decoder& original, const Matrices& matrices,
                                     std::span<const Tokens> passages, ThreadPool& pool,
                                     const Progress& progress);

/// Rounds each matrix to any width that it is asked for. Its rows are smoothed and rotated, and its
/// weights make up for each other's errors.
class Rounder {
 public:
  /// `matrices` and `pool` must outlive it.
  Rounder(const Matrices& matrices, std::vector<RowStatistics> statistics,
          const Importance& importance, ThreadPool& pool, const Progress& progress);

  const quantize::InputTransform& transform(size_t group) const { return groups_[group].transform; }
  /// What makes up for the transform's offsets, if it has any.
  const std::vector<float>& bias(size_t matrix) const { return fits_[matrix].bias; }
  /// An estimate of what a matrix adds to the KL divergence when it has the fewest bits.
  double harm(size_t matrix) const { return fits_[matrix].harm; }

  const quantize::RoundedWeights& rounded(size_t matrix, int bits);

 private:
  struct Group {
    quantize::InputTransform transform;
    /// The mean of x' * x over the transformed rows x, in a temporary file.
    Tensor moments;
  };
  struct Fit {
    /// By output.
    std::vector<double> importance;
    std::vector<float> bias;
    double harm = 0;
    std::map<int, quantize::RoundedWeights> by_bits;
  };

  Group fit_group(std::span<const size_t> members, const RowStatistics& statistics,
                  const Importance& importance);
  Tensor transformed(size_t matrix) const;
  void round(size_t matrix, int bits, const Tensor& weights);
  double harm_of(size_t matrix, const Tensor& weights) const;

  const Matrices& matrices_;
  ThreadPool& pool_;
  std::vector<Group> groups_;
  std::vector<Fit> fits_;
};

}  // namespace narrowcast::language
