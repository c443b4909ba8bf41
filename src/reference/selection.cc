#include <cmath>
#include <numeric>

#include "base/poller.h"
#include "ops/registry.h"
#include "reference/families.h"
#include "reference/reference.h"
#include "reference/scalar.h"
#include "tensor/views.h"

namespace narrowcast::reference {
namespace {

// A total order, in which NaN is the largest.
template <class T>
bool is_below(T a, T b) {
  return a < b || (is_nan(b) && !is_nan(a));
}

template <class T>
using Ranked = std::pair<T, int64_t>;

// Leaves the first `k` of `row` in `best`, in order. Of equal values, the earlier comes first.
// Candidates gather until there are 2k, and from then on most elements cost one comparison.
template <bool Largest, class T>
void find_best(std::span<const T> row, int64_t k, std::vector<Ranked<T>>& best) {
  const auto beats = [](T a, T b) { return Largest ? is_below(b, a) : is_below(a, b); };
  Poller poller;
  const auto precedes = [&](const Ranked<T>& a, const Ranked<T>& b) {
    poller.advance();
    return beats(a.first, b.first) || (!beats(b.first, a.first) && a.second < b.second);
  };
  const auto prune = [&] {
    std::nth_element(best.begin(), best.begin() + k - 1, best.end(), precedes);
    best.resize(k);
  };
  best.clear();
  int64_t i = 0;
  for (; i < std::min(2 * k, std::ssize(row)); ++i) best.emplace_back(row[i], i);
  for (prune(); i < std::ssize(row); prune()) {
    const T bar = best.back().first;
    for (; i < std::ssize(row); ++i) {
      if ((Largest ? row[i] <= bar : row[i] >= bar) || !beats(row[i], bar)) continue;
      if (std::ssize(best) == 2 * k) break;
      best.emplace_back(row[i], i);
    }
  }
  std::sort(best.begin(), best.end(), precedes);
}

// The values and the indices.
std::array<Tensor, 2> top_k_of(const Call& call) {
  const Tensor& x = call.input(0);
  const int64_t axis = resolve_axis(call.attributes().integer("axis", -1), x.rank());
  const Dims order = axis_last(x.rank(), axis);
  const Shape shape = permuted(ops::result_shape(call.query()), order);
  const int64_t length = x.shape()[axis];
  const int64_t k = shape.back();
  const bool largest = call.attributes().flag("largest", true);
  const Tensor indices = Tensor::empty(DType::kI64, shape);
  const auto choose = [&]<class T>() {
    const Tensor rows = permuted(x, order).contiguous(kDTypeOf<T>);
    const Tensor values = Tensor::empty(kDTypeOf<T>, shape);
    std::vector<std::vector<Ranked<T>>> scratch(call.pool.size());
    call.pool.run(k > 0 ? values.size() / k : 0, length + (100 * k), [&](int64_t row, int thread) {
      std::vector<Ranked<T>> best = std::move(scratch[thread]);
      const std::span elements(rows.data<T>() + (row * length), length);
      largest ? find_best<true>(elements, k, best) : find_best<false>(elements, k, best);
      for (int64_t i = 0; i < k; ++i) {
        values.mutable_data<T>()[(row * k) + i] = best[i].first;
        indices.mutable_data<int64_t>()[(row * k) + i] = best[i].second;
      }
      scratch[thread] = std::move(best);
    });
    return values.contiguous(x.dtype());
  };
  const Tensor values =
      is_float(x.dtype()) ? visit_real(x.dtype(), choose) : visit_wide(x.dtype(), choose);
  const Dims back = inverse_permutation(order);
  return {permuted(values, back), permuted(indices, back)};
}

void top_k(const Call& call) {
  std::copy_n(top_k_of(call).begin(), call.outputs.size(), call.outputs.begin());
}

Tensor top_k_adjoint(const Call& call, size_t, const Tensor& adjoint) {
  const Tensor zeros = broadcast_to(Tensor::scalar(0.0), call.input(0).shape());
  const Tensor indices = top_k_of(call)[1];
  return evaluate(Op::ScatterElements, {&zeros, &indices, &adjoint},
                  {{"axis", call.attributes().integer("axis", -1)}}, call.pool);
}

void non_zero(const Call& call) {
  const Tensor x = call.input(0).contiguous(DType::kBool);
  const std::span flags(x.data<bool>(), x.size());
  const int64_t count = std::ranges::count(flags, true);
  const Tensor result = Tensor::empty(DType::kI64, {x.rank(), count});
  call.outputs[0] = result;
  if (result.size() == 0) return;
  const int64_t last = x.rank() - 1;
  const Shape outer = x.shape().without(last);
  Dims index = Dims::filled(last, 0);
  Poller poller;
  auto* column = result.mutable_data<int64_t>();
  for (int64_t start = 0; start < x.size(); start += x.shape()[last], advance(index, outer)) {
    poller.advance(x.shape()[last]);
    for (int64_t i = 0; i < x.shape()[last]; ++i) {
      if (!flags[start + i]) continue;
      for (int64_t axis = 0; axis < last; ++axis) column[axis * count] = index[axis];
      column[last * count] = i;
      ++column;
    }
  }
}

// The numbers of the slices along the first axis, in groups of equal ones, in ascending order.
std::vector<std::span<int64_t>> group_slices(const Tensor& x, std::span<int64_t> numbers) {
  const int64_t length = x.shape().from(1).elements();
  std::vector<std::span<int64_t>> groups;
  visit_wide(x.dtype(), [&]<class T>() {
    const Tensor slices = x.contiguous(kDTypeOf<T>);
    const auto slice = [&](int64_t i) {
      return std::span(slices.data<T>() + (i * length), length);
    };
    Poller poller;
    const auto precedes = [&](int64_t a, int64_t b) {
      poller.advance(1 + length);
      return std::ranges::lexicographical_compare(slice(a), slice(b), is_below<T>);
    };
    std::iota(numbers.begin(), numbers.end(), 0);
    std::ranges::stable_sort(numbers, precedes);
    for (size_t first = 0, end = 1; end <= numbers.size(); ++end) {
      if (end < numbers.size() && !precedes(numbers[first], numbers[end])) continue;
      groups.push_back(numbers.subspan(first, end - first));
      first = end;
    }
  });
  return groups;
}

// The distinct slices, where each first occurs, which of them each slice is, and how often.
std::array<Tensor, 4> unique_of(const Call& call) {
  Tensor x = call.input(0);
  if (!call.attributes().has("axis")) x = reshaped(x, {x.size()});
  const int64_t axis = resolve_axis(call.attributes().integer("axis", 0), x.rank());
  const Tensor numbers = Tensor::empty(DType::kI64, {x.shape()[axis]});
  auto groups = group_slices(permuted(x, Dims{axis} + Dims::range(0, x.rank()).without(axis)),
                             std::span(numbers.mutable_data<int64_t>(), numbers.size()));
  if (!call.attributes().flag("sorted", true)) {
    std::ranges::sort(groups, {}, [](std::span<int64_t> group) { return group[0]; });
  }
  const Tensor firsts = Tensor::empty(DType::kI64, {std::ssize(groups)});
  const Tensor counts = Tensor::empty(DType::kI64, firsts.shape());
  const Tensor inverse = Tensor::empty(DType::kI64, numbers.shape());
  for (int64_t i = 0; i < firsts.size(); ++i) {
    firsts.mutable_data<int64_t>()[i] = groups[i][0];
    counts.mutable_data<int64_t>()[i] = std::ssize(groups[i]);
    for (const int64_t number : groups[i]) inverse.mutable_data<int64_t>()[number] = i;
  }
  return {evaluate(Op::Gather, {&x, &firsts}, {{"axis", axis}}, call.pool), firsts, inverse,
          counts};
}

void unique(const Call& call) {
  std::copy_n(unique_of(call).begin(), call.outputs.size(), call.outputs.begin());
}

constexpr Entry kSelectionKernels[] = {
    {Op::TopK, top_k, top_k_adjoint},
    {Op::NonZero, non_zero},
    {Op::Unique, unique},
};

}  // namespace

std::span<const Entry> selection_kernels() { return kSelectionKernels; }

}  // namespace narrowcast::reference
