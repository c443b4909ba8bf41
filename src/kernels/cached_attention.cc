#include "kernels/cached_attention.h"

#include <numeric>
#include <random>

#include "base/arithmetic.h"
#include "kernels/panels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cached_attention.cc"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

using Layout = KeyValueCache::Layout;

constexpr int64_t kPage = Layout::kPageTokens;
constexpr int64_t kLongestHead = CausalAttention::kLongestHead;
constexpr int kVectors = kLanes > 8 ? 2 : 4;
constexpr int64_t kWidth = kVectors * kLanes;
constexpr int kMostQueries = 12 / kVectors;

template <class Visitor>
HWY_INLINE void visit_element(DType dtype, const Visitor& visitor) {
  if (dtype == DType::kI8) return visitor.template operator()<int8_t>();
  if (dtype == DType::kF16) return visitor.template operator()<hwy::float16_t>();
  visitor.template operator()<float>();
}

// One head of one page.
template <class T>
struct PageHead {
  PageHead(const Layout& layout, int64_t page, int64_t head)
      : key_scales(reinterpret_cast<float*>(layout.pages[page].mutable_data() +
                                            (head * layout.pages[page].strides()[0]))),
        value_scales(key_scales + kPage),
        keys(reinterpret_cast<T*>(value_scales + kPage)),
        values(keys + (kPage * layout.attention.head_size)) {}

  float* key_scales;
  float* value_scales;
  T* keys;
  T* values;
};

void rotate(const Layout& layout, const float* from, float* to) {
  const RowTransform transform{.factors = layout.signs.data(), .rotation = layout.rotation};
  transform.apply(from, layout.attention.head_size, to);
}

// Returns the scale.
template <class T>
float encode(const Layout& layout, const float* from, T* to) {
  const int64_t size = layout.attention.head_size;
  if constexpr (std::is_same_v<T, int8_t>) {
    HWY_ALIGN float rotated[kLongestHead];
    rotate(layout, from, rotated);
    VF peak = splat(0);
    for_each_vector(size, [&](int64_t i, auto lanes) HWY_ATTR {
      peak = hn::Max(peak, hn::Abs(load(rotated + i, lanes)));
    });
    // The first element of each block sums all of them, and so shows any that is not finite.
    float scale = (hn::ReduceMax(kF, peak) / 127) + std::numeric_limits<float>::min();
    for (int64_t i = 0; i < size; i += layout.rotation) scale += 0 * rotated[i];
    for_each_vector(size, [&](int64_t i, auto lanes) HWY_ATTR {
      const VI codes = hn::NearestInt(hn::Mul(load(rotated + i, lanes), splat(1 / scale)));
      store(hn::DemoteTo(hn::Rebind<T, Floats>(), codes), to + i);
    });
    return scale;
  } else if constexpr (std::is_same_v<T, float>) {
    std::copy_n(from, size, to);
  } else {
    for_each_vector(size, [&](int64_t i, auto lanes) HWY_ATTR {
      store(hn::DemoteTo(hn::Rebind<T, Floats>(), load(from + i, lanes)), to + i);
    });
  }
  return 1;
}

// `Rows` rows of `left` times a panel that is [depth, kWidth].
template <class T, int Rows = kMostQueries>
void multiply_panel(int64_t rows, const float* left, int64_t left_stride, const T* panel,
                    int64_t depth, float* to, int64_t to_stride) {
  constexpr int64_t kLookAhead = 2048;
  if constexpr (Rows > 1) {
    if (rows < Rows)
      return multiply_panel<T, Rows - 1>(rows, left, left_stride, panel, depth, to, to_stride);
  }
  VF sums[Rows * kVectors];
#pragma GCC unroll 12
  for (VF& sum : sums) sum = hn::Zero(kF);
  for (int64_t k = 0; k < depth; ++k, panel += kWidth) {
    __builtin_prefetch(reinterpret_cast<const std::byte*>(panel) + kLookAhead);
    VF factors[Rows];
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) factors[row] = splat(left[(row * left_stride) + k]);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const VF elements = load_as_float(panel + (v * kLanes));
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) {
        VF& sum = sums[(row * kVectors) + v];
        sum = hn::MulAdd(factors[row], elements, sum);
      }
    }
  }
#pragma GCC unroll 12
  for (int i = 0; i < Rows * kVectors; ++i)
    store(sums[i], to + (i / kVectors * to_stride) + (i % kVectors * kLanes));
}

// Some tokens of a page.
struct Reach {
  int64_t first;
  int64_t end;
};

Reach reach_of(const CausalAttention& attention, int64_t position, int64_t page) {
  const int64_t end = position + 1 - (page * kPage);
  return {std::max(end, attention.window) - attention.window, std::min(end, kPage)};
}

// A softmax's weighted sum so far: its elements, and then the peak score and the sum of the powers.
struct Partial {
  float* elements;
  int64_t size;

  float& peak() const { return elements[size]; }
  float& total() const { return elements[size + 1]; }
};

void combine(Partial into, Partial more) {
  if (more.total() == 0) return;
  if (into.total() == 0) {
    std::copy_n(more.elements, more.size + 2, into.elements);
    return;
  }
  const float peak = std::max(into.peak(), more.peak());
  const VF smaller = exp(splat(std::min(into.peak(), more.peak()) - peak));
  const VF old_share = into.peak() == peak ? splat(1) : smaller;
  const VF new_share = more.peak() == peak ? splat(1) : smaller;
  for (int64_t i = 0; i < into.size; i += kLanes) {
    store(
        hn::MulAdd(load(more.elements + i), new_share, hn::Mul(load(into.elements + i), old_share)),
        into.elements + i);
  }
  into.total() = (into.total() * hn::GetLane(old_share)) + (more.total() * hn::GetLane(new_share));
  into.peak() = peak;
}

// Turns one query's products into the factors of its values' codes, with zeros beyond its `own`
// tokens. `all` are whole vectors.
void weigh(float* scores, Reach own, Reach all, const float* key_scales, const float* value_scales,
           float cap, Partial partial) {
  partial.total() = 0;
  if (own.first >= own.end) {
    std::fill(scores + all.first, scores + all.end, 0.0F);
    return;
  }
  for (int64_t i = all.first; i < all.end; i += kLanes)
    store(hn::Mul(load(scores + i), load(key_scales + i)), scores + i);
  for (int64_t i = all.first; cap != 0 && i < all.end; i += kLanes)
    store(hn::Mul(tanh(load(scores + i)), splat(cap)), scores + i);
  std::fill(scores + all.first, scores + own.first, -kInfinity);
  std::fill(scores + own.end, scores + all.end, -kInfinity);
  VF peak = splat(-kInfinity);
  for (int64_t i = all.first; i < all.end; i += 2 * kLanes)
    peak = hn::Max(peak, hn::Max(load(scores + i), load(scores + i + kLanes)));
  peak = hn::MaxOfLanes(kF, peak);
  VF total = splat(0);
  for (int64_t i = all.first; i < all.end; i += kWidth) {
    VF powers[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      // Smaller powers count for nothing, and subnormal ones are slow.
      const VF x = hn::Sub(load(scores + i + (v * kLanes)), peak);
      powers[v] = hn::IfThenZeroElse(hn::Lt(x, splat(-50)), exp(hn::Max(splat(-50), x)));
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      total = hn::Add(total, powers[v]);
      store(hn::Mul(powers[v], load(value_scales + i + (v * kLanes))), scores + i + (v * kLanes));
    }
  }
  partial.peak() = hn::GetLane(peak);
  partial.total() = hn::ReduceSum(kF, total);
}

// For a few queries, each with the tokens that it sees.
template <class T>
void attend_to_page(const Layout& layout, const PageHead<T>& page, const float* queries,
                    std::span<const Reach> reaches, float* partials) {
  const int64_t count = std::ssize(reaches);
  const int64_t size = layout.attention.head_size;
  const int64_t padded = layout.padded_size;
  const Reach seen{reaches.front().first, reaches.back().end};
  if (seen.first >= seen.end) return;
  const Reach all{seen.first / kWidth * kWidth, round_up(seen.end, kWidth)};
  for (int64_t token = all.first; token < all.end; token += 16) {
    __builtin_prefetch(page.key_scales + token);
    __builtin_prefetch(page.value_scales + token);
  }
  HWY_ALIGN float scores[kMostQueries][kPage];
  HWY_ALIGN float sums[kMostQueries][kLongestHead + kLanes];
  for (int64_t token = all.first; token < all.end; token += kWidth)
    multiply_panel(count, queries, size, page.keys + (token * size), size, &scores[0][token],
                   kPage);
  for (int64_t i = 0; i < count; ++i) {
    weigh(scores[i], reaches[i], all, page.key_scales, page.value_scales, layout.attention.cap,
          {sums[i], padded});
  }
  for (int64_t element = 0; element < padded; element += kWidth) {
    multiply_panel(count, &scores[0][seen.first], kPage,
                   page.values + (element * kPage) + (seen.first * kWidth), seen.end - seen.first,
                   &sums[0][element], std::ssize(sums[0]));
  }
  for (int64_t i = 0; i < count; ++i)
    combine({partials + (i * (padded + 2)), padded}, {sums[i], padded});
}

}  // namespace

int64_t cache_width() { return kWidth; }

void fetch_token(const Layout& layout, int64_t position) {
  const int64_t size = layout.attention.head_size;
  const int64_t token = position % kPage;
  visit_element(layout.dtype, [&]<class T>() HWY_ATTR {
    for (int64_t head = 0; head < layout.attention.key_heads; ++head) {
      const PageHead<T> page(layout, position / kPage, head);
      __builtin_prefetch(page.key_scales + token);
      __builtin_prefetch(page.value_scales + token);
      for (int64_t i = 0; i < size * kWidth; i += 64 / sizeof(T))
        __builtin_prefetch(page.keys + (token / kWidth * kWidth * size) + i);
      for (int64_t i = 0; i < size; i += kWidth)
        __builtin_prefetch(page.values + (i * kPage) + (token * kWidth));
    }
  });
}

void store_token(const Layout& layout, const float* keys, const float* values, int64_t position) {
  const int64_t size = layout.attention.head_size;
  const int64_t token = position % kPage;
  visit_element(layout.dtype, [&]<class T>() HWY_ATTR {
    HWY_ALIGN T codes[kLongestHead];
    for (int64_t head = 0; head < layout.attention.key_heads; ++head) {
      const PageHead<T> page(layout, position / kPage, head);
      page.key_scales[token] = encode(layout, keys + (head * size), codes);
      T* column = page.keys + (token / kWidth * kWidth * size) + (token % kWidth);
      for (int64_t i = 0; i < size; ++i) column[i * kWidth] = codes[i];
      page.value_scales[token] = encode(layout, values + (head * size), codes);
      for (int64_t i = 0; i < size; i += kWidth)
        std::copy_n(codes + i, std::min(kWidth, size - i),
                    page.values + (i * kPage) + (token * kWidth));
    }
  });
}

// Starts the partial results of `count` tokens' queries that share a head, and takes in some pages.
// The queries are prepared in `scratch`.
void attend_to_pages(const Layout& layout, TokenRows queries, int64_t position, int64_t count,
                     int64_t head, int64_t first_page, int64_t end_page, float* scratch,
                     float* partials) {
  const CausalAttention& attention = layout.attention;
  const int64_t group = attention.query_heads / attention.key_heads;
  const int64_t size = attention.head_size;
  const int64_t stride = layout.padded_size + 2;
  const VF scale = splat(attention.scale / static_cast<float>(layout.rotation));
  for (int64_t query = 0; query < count * group; ++query) {
    float* to = scratch + (query * size);
    rotate(layout, queries[query / group] + (((head * group) + (query % group)) * size), to);
    for_each_vector(size, [=](int64_t i, auto lanes) HWY_ATTR {
      store(hn::Mul(load(to + i, lanes), scale), to + i, lanes);
    });
    Partial{partials + (query * stride), layout.padded_size}.total() = 0;
  }
  visit_element(layout.dtype, [&]<class T>() HWY_ATTR {
    for (int64_t page = first_page; page < end_page; ++page) {
      for (int64_t first = 0; first < count * group; first += kMostQueries) {
        Reach reaches[kMostQueries];
        const std::span tile(reaches, std::min<int64_t>(kMostQueries, (count * group) - first));
        for (int64_t query = first; Reach& reach : tile)
          reach = reach_of(attention, position + (query++ / group), page);
        attend_to_page(layout, PageHead<T>(layout, page, head), scratch + (first * size), tile,
                       partials + (first * stride));
      }
    }
  });
}

// One query's result, from `parts` partial ones that lie `apart`.
void finish_query(const Layout& layout, float* partials, int64_t parts, int64_t apart, float* to) {
  const Partial whole{partials, layout.padded_size};
  for (int64_t part = 1; part < parts; ++part)
    combine(whole, {partials + (part * apart), layout.padded_size});
  const int64_t size = layout.attention.head_size;
  float factors[kLongestHead];
  std::fill_n(factors, size, 1 / (whole.total() * static_cast<float>(layout.rotation)));
  RowTransform{.factors = factors, .rotation = layout.rotation}.apply(partials, size, to);
  for_each_vector(size, [&](int64_t i, auto lanes) HWY_ATTR {
    store(hn::Mul(load(to + i, lanes), load(layout.signs.data() + i, lanes)), to + i, lanes);
  });
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(cache_width);
HWY_EXPORT(fetch_token);
HWY_EXPORT(store_token);
HWY_EXPORT(attend_to_pages);
HWY_EXPORT(finish_query);

KeyValueCache::KeyValueCache(const CausalAttention& attention, DType dtype)
    : layout_{attention, dtype, NARROWCAST_DISPATCH(cache_width)()} {
  layout_.padded_size = round_up(attention.head_size, layout_.width);
  layout_.signs.resize(attention.head_size, 1);
  if (dtype != DType::kI8 || attention.head_size % 8 != 0) return;
  layout_.rotation = std::gcd(attention.head_size, RowTransform::kLongestRotation);
  std::mt19937 random;  // NOLINT(*-random-generator-seed): results are to be the same every time.
  for (float& sign : layout_.signs) sign = random() % 2 == 0 ? 1 : -1;
}

void KeyValueCache::fetch(int64_t position) const {
  if (position < std::ssize(layout_.pages) * Layout::kPageTokens)
    NARROWCAST_DISPATCH(fetch_token)(layout_, position);
}

void KeyValueCache::store(TokenRows keys, TokenRows values, int64_t position, int64_t count,
                          ThreadPool& pool) {
  const CausalAttention& attention = layout_.attention;
  const int64_t token_bytes =
      8 + ((attention.head_size + layout_.padded_size) * size_of(layout_.dtype));
  while (std::ssize(layout_.pages) * Layout::kPageTokens < position + count) {
    layout_.pages.push_back(
        Tensor::zeros(DType::kU8, {attention.key_heads, Layout::kPageTokens * token_bytes}));
  }
  // Neighbouring tokens share cache lines, so each thread takes a long run of them.
  const auto cost = static_cast<double>(2 * attention.key_heads * attention.head_size);
  pool.run_ranges(count, 64, cost, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row)
      NARROWCAST_DISPATCH(store_token)(layout_, keys[row], values[row], position + row);
  });
}

void KeyValueCache::attend(TokenRows queries, int64_t position, int64_t count, TokenRows results,
                           ThreadPool& pool) const {
  constexpr int64_t kTokensTogether = 16;
  constexpr int64_t kMultiplyAddsPerNanosecond = 30;
  const CausalAttention& attention = layout_.attention;
  const int64_t group = attention.query_heads / attention.key_heads;
  const int64_t unseen = std::max<int64_t>(position + 1 - attention.window, 0);
  const int64_t first_page = unseen / Layout::kPageTokens;
  const int64_t end_page = divide_up(position + count, Layout::kPageTokens);
  // A few tokens are too little to share out, so their pages are.
  const int64_t parts = count <= kTokensTogether && pool.size() > 1 ? end_page - first_page : 1;
  const int64_t runs = divide_up(count, kTokensTogether);
  const Tensor partials = Tensor::empty(
      DType::kF32, {attention.key_heads, parts, count, group, layout_.padded_size + 2});
  const Dims& strides = partials.strides();
  const auto partial = [&](int64_t head, int64_t part, int64_t row) {
    return partials.mutable_data<float>() + (head * strides[0]) + (part * strides[1]) +
           (row * strides[2]);
  };
  const int64_t scratch_floats =
      round_up(std::min(count, kTokensTogether) * group * attention.head_size, 16);
  const Tensor scratch = Tensor::empty(DType::kF32, {pool.size(), scratch_floats});
  const int64_t tasks = attention.key_heads * parts * runs;
  const int64_t work =
      2 * count * (position + count - unseen) * attention.query_heads * attention.head_size;
  pool.run(tasks, work / (tasks * kMultiplyAddsPerNanosecond), [&](int64_t task, int thread) {
    const int64_t head = task / (parts * runs);
    const int64_t part = task / runs % parts;
    const int64_t row = task % runs * kTokensTogether;
    NARROWCAST_DISPATCH(attend_to_pages)
    (layout_, {queries[row], queries.stride}, position + row,
     std::min(kTokensTogether, count - row), head, first_page + part,
     parts > 1 ? first_page + part + 1 : end_page,
     scratch.mutable_data<float>() + (thread * scratch_floats), partial(head, part, row));
  });
  const auto cost = static_cast<double>(attention.query_heads * attention.head_size);
  pool.run_ranges(count, kTokensTogether, cost, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t head = 0; head < attention.query_heads; ++head) {
        NARROWCAST_DISPATCH(finish_query)
        (layout_, partial(head / group, 0, row) + (head % group * strides[3]), parts, strides[1],
         results[row] + (head * attention.head_size));
      }
    }
  });
}

}  // namespace narrowcast::kernels
#endif
