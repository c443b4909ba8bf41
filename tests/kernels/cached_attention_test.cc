#include "kernels/cached_attention.h"

#include <cmath>
#include <numeric>

#include "support.h"
#include "tensor/views.h"

namespace narrowcast::kernels {
namespace {

constexpr int64_t kCachedTokens = 290;

struct AttentionCase {
  explicit AttentionCase(const CausalAttention& shape)
      : plan(shape),
        queries(
            test::random(DType::kF32, {kCachedTokens, plan.query_heads * plan.head_size}, -3, 3)),
        keys(test::random(DType::kF32, {kCachedTokens, plan.key_heads * plan.head_size})),
        values(test::random(DType::kF32, keys.shape())) {}

  Tensor by_definition() const {
    const int64_t size = plan.head_size;
    Tensor result = Tensor::zeros(DType::kF64, queries.shape());
    for (int64_t query = 0; query < kCachedTokens * plan.query_heads; ++query) {
      const int64_t token = query / plan.query_heads;
      const int64_t head = query % plan.query_heads / (plan.query_heads / plan.key_heads);
      const std::span sum(result.mutable_data<double>() + (query * size), size);
      double total = 0;
      for (int64_t seen = token; seen >= 0 && token - seen < plan.window; --seen) {
        const int64_t at = ((seen * plan.key_heads) + head) * size;
        const float* q = queries.data<float>() + (query * size);
        const double score =
            plan.scale * std::inner_product(q, q + size, keys.data<float>() + at, 0.0);
        const double power = std::exp(plan.cap != 0 ? plan.cap * std::tanh(score) : score);
        total += power;
        for (int64_t i = 0; i < size; ++i) sum[i] += power * values.data<float>()[at + i];
      }
      for (double& element : sum) element /= total;
    }
    return result;
  }

  Tensor in_steps_of(int64_t step, DType dtype, int threads) const {
    ThreadPool pool(threads);
    KeyValueCache cache(plan, dtype);
    Tensor result = Tensor::empty(DType::kF32, queries.shape());
    for (int64_t first = 0; first < kCachedTokens; first += step) {
      const auto from = [&](const Tensor& x) {
        return TokenRows{selected(x, 0, first).mutable_data<float>(), x.shape()[1]};
      };
      const int64_t count = std::min(step, kCachedTokens - first);
      cache.store(from(keys), from(values), first, count, pool);
      cache.attend(from(queries), first, count, from(result), pool);
    }
    return result;
  }

  CausalAttention plan;
  Tensor queries;
  Tensor keys;
  Tensor values;
};

FOR_EACH_INSTRUCTION_SET(CachedAttention);

TEST_P(CachedAttention, MatchesItsDefinitionWithTheSameBitsInAnySteps) {
  constexpr CausalAttention kPlans[] = {
      {6, 2, 64, 0.125F}, {2, 2, 24, 0.3F, 0, 20}, {7, 1, 10, 0.1F, 4, 270}};
  constexpr std::pair<DType, double> kTolerances[] = {
      {DType::kF32, 3e-6}, {DType::kF16, 2e-3}, {DType::kI8, 2e-2}};
  for (const CausalAttention& plan : kPlans) {
    const AttentionCase attention(plan);
    const Tensor expected = attention.by_definition();
    for (const auto& [dtype, tolerance] : kTolerances) {
      const Tensor together = attention.in_steps_of(100, dtype, 1);
      EXPECT_LT(test::distance(together, expected), tolerance);
      EXPECT_EQ(attention.in_steps_of(1, dtype, 2), together);
      EXPECT_EQ(attention.in_steps_of(7, dtype, 2), together);
    }
  }
}

}  // namespace
}  // namespace narrowcast::kernels
