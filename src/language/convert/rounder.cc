#include "language/convert/rounder.h"

#include <numeric>
#include <set>

#include "base/arithmetic.h"
#include "base/errors.h"
#include "quantize/cholesky.h"
#include "tensor/paging.h"

namespace narrowcast::language {
namespace {

double sum_of(std::span<const double> values) { return std::reduce(values.begin(), values.end()); }

// As InputTransform takes them.
Tensor as_one_filter_bank(const Matrix& matrix) {
  const Tensor dense = matrix.weights.contiguous(DType::kF32);
  if (dense.data() != matrix.weights.data()) release_pages(matrix.weights);
  return reshaped(dense, {1, matrix.outputs(), matrix.inputs(), 1});
}

// The rows' mean x' * x about `offsets`. Few rows make its correlations unreliable, so they are
// shrunk. That is done before the rotation, which would spread an outlier's share over its block.
Tensor moments_of(const RowStatistics& statistics, std::span<const float> offsets, int64_t size,
                  ThreadPool& pool) {
  if (statistics.rows == 0) return Tensor::zeros(DType::kF64, {size, size});
  Tensor moments = statistics.gram.matrix(pool);
  const double trust = quantize::trust_in_correlations(statistics.rows, size);
  auto* entry = moments.mutable_data<double>();
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t j = 0; j < size; ++j, ++entry) {
      *entry = (*entry / statistics.rows) - (offsets.empty() ? 0 : double{offsets[i]} * offsets[j]);
      if (i != j) *entry *= trust;
    }
  }
  return moments;
}

// Adds each input's squared weights, as far as their outputs matter. An output that did not matter
// on these few tokens may on others.
void add_energies(const Tensor& filters, std::span<const double> importance,
                  std::vector<double>& energies) {
  const double least = 0.5 * sum_of(importance) / static_cast<double>(importance.size());
  const auto* weight = filters.data<float>();
  for (const double matters : importance) {
    for (double& energy : energies) {
      energy += (matters + least) * *weight * *weight;
      ++weight;
    }
  }
}

// Over their median, and never far below it: a channel that these texts leave idle may yet be used.
std::vector<double> relative_to_median(std::vector<double> values) {
  constexpr double kLeast = 0.02;
  std::vector<double> sorted = values;
  std::ranges::sort(sorted);
  const double median = sorted[sorted.size() / 2] > 0 ? sorted[sorted.size() / 2] : sorted.back();
  for (double& value : values) value = median > 0 ? (std::max(value, 0.0) / median) + kLeast : 1;
  return values;
}

// After a rotation the error follows the rows' energy times the weights', which is least where each
// channel has as much of one as of the other.
std::vector<float> balancing_divisors(const Tensor& moments, const std::vector<double>& energies) {
  const int64_t size = std::ssize(energies);
  const auto rows = relative_to_median(moments.view({size}, {size + 1}).to_vector<double>());
  const auto weights = relative_to_median(energies);
  std::vector<float> divisors(size);
  for (int64_t i = 0; i < size; ++i)
    divisors[i] = static_cast<float>(std::pow(rows[i] / weights[i], 0.25));
  return divisors;
}

}  // namespace

Encoding block_encoding(int bits) {
  return per_block(bits == 4 ? DType::kI4 : DType::kI8, bits, kernels::kBlockLength);
}

std::vector<RowStatistics> calibrate(Decoder& original, const Matrices& matrices,
                                     std::span<const Tokens> passages, ThreadPool& pool,
                                     const Progress& progress) {
  std::set<size_t> seen_groups;
  std::map<ValueId, size_t> groups;  // By the first product of each.
  for (const Matrix& matrix : matrices.all) {
    if (seen_groups.insert(matrix.group).second) groups[matrix.product] = matrix.group;
  }
  std::vector<RowStatistics> statistics(matrices.groups);
  original.observe([&](ValueId product, const Tensor& rows) {
    const auto found = groups.find(product);
    if (found == groups.end()) return;
    RowStatistics& seen = statistics[found->second];
    seen.gram.add(rows, pool);
    seen.rows += static_cast<double>(rows.shape()[0]);
    if (matrices.head && found->second == matrices.all[*matrices.head].group)
      seen.channels.add(rows, -1);
  });
  for (size_t done = 0; done < passages.size(); ++done) {
    progress("calibrating", done, passages.size());
    original.run(passages[done], std::ssize(passages[done]), [](const Tensor&) {});
  }
  original.observe({});
  return statistics;
}

Rounder::Rounder(const Matrices& matrices, std::vector<RowStatistics> statistics,
                 const Importance& importance, ThreadPool& pool, const Progress& progress)
    : matrices_(matrices), pool_(pool), fits_(matrices.all.size()) {
  for (size_t group = 0; group < matrices.groups; ++group) {
    progress("rounding the weights", group, matrices.groups);
    std::vector<size_t> members;
    for (size_t i = 0; i < matrices.all.size(); ++i) {
      if (matrices.all[i].group == group) members.push_back(i);
    }
    groups_.push_back(fit_group(members, std::exchange(statistics[group], {}), importance));
    for (const size_t matrix : members) {
      const Tensor weights = transformed(matrix);
      round(matrix, kFewestWeightBits, weights);
      fits_[matrix].harm = harm_of(matrix, weights);
    }
  }
}

Rounder::Group Rounder::fit_group(std::span<const size_t> members, const RowStatistics& statistics,
                                  const Importance& importance) {
  const int64_t size = matrices_.all[members[0]].inputs();
  quantize::InputTransform transform;
  // The head's rows have much in common. Taken out, that adds nothing to a screen's errors.
  for (const double sum : statistics.channels.sums)
    transform.offsets.push_back(static_cast<float>(sum / statistics.rows));
  const Tensor moments = moments_of(statistics, transform.offsets, size, pool_);
  std::vector<double> energies(size);
  for (const size_t index : members) {
    const Matrix& matrix = matrices_.all[index];
    Fit& fit = fits_[index];
    fit.importance = matrix.product != kAbsent
                         ? importance.at(matrix.product)
                         : std::vector(matrix.outputs(), 1 / static_cast<double>(matrix.outputs()));
    // An error in a token's row harms its embedding, and its logit, about as often as it occurs.
    if (const double all = sum_of(fit.importance); matrix.lookup != kAbsent && all > 0) {
      for (int64_t i = 0; i < size; ++i)
        moments.mutable_data<double>()[i * (size + 1)] += importance.at(matrix.lookup)[i] / all;
    }
    const Tensor filters = as_one_filter_bank(matrix);
    add_energies(filters, fit.importance, energies);
    fit.bias = transform.bias_for(filters);
  }
  if (!std::isfinite(sum_of(energies))) fail("a weight is NaN or infinite; expected finite values");
  transform.divisors = balancing_divisors(moments, energies);
  transform.add_rotation(size);
  const quantize::InputTransform about_offsets{{}, transform.divisors, transform.rotation};
  return {transform, paged_out(about_offsets.gram_for(moments, {}).contiguous(DType::kF32))};
}

Tensor Rounder::transformed(size_t matrix) const {
  const Matrix& source = matrices_.all[matrix];
  const Tensor filters = transform(source.group).weights_for(as_one_filter_bank(source));
  release_pages(source.weights);
  return reshaped(filters, source.weights.shape());
}

void Rounder::round(size_t matrix, int bits, const Tensor& weights) {
  constexpr double kTrustedFully = 1e15;  // moments_of has shrunk the correlations.
  const Tensor& moments = groups_[matrices_.all[matrix].group].moments;
  const quantize::RoundedWeights result = quantize::round_weights(
      weights, block_encoding(bits),
      {.gram = moments.contiguous(DType::kF64), .rows = kTrustedFully, .scale_type = DType::kBF16},
      pool_);
  release_pages(moments);
  fits_[matrix].by_bits[bits] = {paged_out(result.codes), result.scales};
}

// Each output's mean squared error, times its importance. A hundred outputs tell it well
// enough, as the errors of a row follow its scales.
double Rounder::harm_of(size_t matrix, const Tensor& weights) const {
  constexpr int64_t kSampledOutputs = 128;
  const Fit& fit = fits_[matrix];
  const auto& [codes, scales] = fit.by_bits.at(kFewestWeightBits);
  const int64_t outputs = weights.shape()[0];
  const int64_t size = weights.shape()[1];
  const int64_t every = divide_up(outputs, kSampledOutputs);
  const Tensor errors =
      sliced(codes, 0, 0, divide_up(outputs, every), every).contiguous(DType::kF32);
  double all_steps = 0;
  double sampled_steps = 0;
  for (int64_t output = 0; output < outputs; ++output) {
    const float* scale = scales.data<float>() + (output * scales.shape()[1]);
    const double steps = std::inner_product(scale, scale + scales.shape()[1], scale, 0.0);
    all_steps += fit.importance[output] * steps;
    if (output % every != 0) continue;
    sampled_steps += steps;
    float* error = errors.mutable_data<float>() + (output / every * size);
    for (int64_t i = 0; i < size; ++i) {
      error[i] = (error[i] * scale[i / kernels::kBlockLength]) -
                 weights.data<float>()[(output * size) + i];
    }
  }
  const Tensor& moments = groups_[matrices_.all[matrix].group].moments;
  const Tensor weighted = quantize::product(errors, moments, pool_, kernels::Precision::kSingle);
  release_pages(moments);
  release_pages(codes);
  const double sampled = std::inner_product(
      errors.data<float>(), errors.data<float>() + errors.size(), weighted.data<double>(), 0.0);
  return sampled_steps > 0 ? sampled * all_steps / sampled_steps : 0;
}

const quantize::RoundedWeights& Rounder::rounded(size_t matrix, int bits) {
  if (!fits_[matrix].by_bits.contains(bits)) round(matrix, bits, transformed(matrix));
  return fits_[matrix].by_bits.at(bits);
}

}  // namespace narrowcast::language
