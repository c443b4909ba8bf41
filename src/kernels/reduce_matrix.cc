#include "kernels/reduce_matrix.h"

#include <cmath>

#include "tensor/reader.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce_matrix.cc"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

using Kind = Reduction::Kind;
constexpr hn::ScalableTag<double> kD;
constexpr int64_t kDoubleLanes = hn::MaxLanes(kD);

// Elements of a row that are converted at a time. At most four times as many are combined before
// their total goes to fp64.
constexpr int64_t kBlock = 32 * kLanes;
// Rows that are read side by side.
constexpr int64_t kStreams = 4;

// The function that is applied to each element before it is combined.
enum class Term : uint8_t { kItself, kMagnitude, kSquare };

template <class From, class To>
void convert_block(const std::byte* block, int64_t count, To* to) {
  const auto* from = reinterpret_cast<const From*>(block);
  if constexpr (std::is_same_v<To, float>) {
    widen_all(from, count, to);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = from[i];
  }
}

void raise_magnitudes(double* values, int64_t count, double power) {
  for (; count > 0; count -= kDoubleLanes, values += kDoubleLanes) {
    const auto x = hn::Abs(hn::LoadN(kD, values, count));
    const auto is_zero = hn::Eq(x, hn::Zero(kD));
    const auto exponent = hn::Mul(hn::Log(kD, x), hn::Set(kD, power));
    // Highway's functions cover neither infinity, nor results near the ends of the range.
    const auto covered = hn::And(hn::IsFinite(x), hn::Lt(hn::Abs(exponent), hn::Set(kD, 700)));
    if (hn::AllTrue(kD, hn::Or(covered, is_zero))) {
      hn::StoreN(hn::IfThenZeroElse(is_zero, hn::Exp(kD, exponent)), kD, values, count);
      continue;
    }
    for (double& value : std::span(values, std::min(count, kDoubleLanes))) {
      value = std::pow(std::abs(value), power);
    }
  }
}

// Reads blocks of a matrix as T, without a copy if it has that type.
template <class T>
class Source {
 public:
  /// Unless `power` is zero, blocks hold the elements' magnitudes to it.
  Source(const Matrix& matrix, double power)
      : data_(matrix.data), dtype_(matrix.dtype), size_(size_of(dtype_)), power_(power) {}

  bool in_place() const { return dtype_ == kDTypeOf<T> && power_ == 0; }

  HWY_INLINE const T* read(int64_t offset, int64_t count, T* scratch) const {
    if (in_place()) return reinterpret_cast<const T*>(data_) + offset;
    convert(data_ + (offset * size_), count, scratch);
    if constexpr (std::is_same_v<T, double>) {
      if (power_ != 0) raise_magnitudes(scratch, count, power_);
    }
    return scratch;
  }

 private:
  HWY_NOINLINE void convert(const std::byte* from, int64_t count, T* to) const {
    if (dtype_ == DType::kI8) return convert_block<int8_t>(from, count, to);
    if (dtype_ == DType::kU8) return convert_block<uint8_t>(from, count, to);
    if constexpr (std::is_same_v<T, float>) {
      if (dtype_ == DType::kF16) return convert_block<hwy::float16_t>(from, count, to);
      if (dtype_ == DType::kBF16) return convert_block<hwy::bfloat16_t>(from, count, to);
    } else {
      if (dtype_ == DType::kI32) return convert_block<int32_t>(from, count, to);
      if (dtype_ == DType::kF32) return convert_block<float>(from, count, to);
    }
    convert_elements(dtype_, from, 1, kDTypeOf<T>, to, count);
  }

  const std::byte* data_;
  DType dtype_;
  int64_t size_;
  double power_;
};

template <class T, Kind Combine, Term Counted = Term::kItself>
class Reducer {
 public:
  explicit Reducer(const Matrix& matrix, double power = 0)
      : matrix_(matrix), source_(matrix, power), neutral_(static_cast<T>(neutral_of(Combine))) {}

  void run(double* totals) const {
    if (matrix_.element_stride == 1) return along_rows(totals);
    for (int64_t column = 0; column < matrix_.results; column += kWidestStrip) {
      for (int64_t row = 0; row < matrix_.length; row += kRows)
        across_rows(row, column, totals + column);
    }
  }

 private:
  static constexpr bool kExtreme = Combine == Kind::kMax || Combine == Kind::kMin;
  // How many rows are combined before their totals move to fp64. A minimum or maximum is exact, and
  // needs no limit.
  static constexpr int64_t kRows = kExtreme ? INT32_MAX : 64;
  static constexpr hn::ScalableTag<T> kTag{};
  static constexpr int64_t kWidth = hn::MaxLanes(kTag);
  using V = hn::Vec<hn::ScalableTag<T>>;

  template <class Vector>
  static HWY_INLINE Vector combine(Vector a, Vector b) {
    if constexpr (Combine == Kind::kProduct) return hn::Mul(a, b);
    if constexpr (Combine == Kind::kMax) return maximum(a, b);
    if constexpr (Combine == Kind::kMin) return minimum(a, b);
    return hn::Add(a, b);
  }

  static HWY_INLINE V term(V x) {
    if constexpr (Counted == Term::kMagnitude) return hn::Abs(x);
    if constexpr (Counted == Term::kSquare) return hn::Mul(x, x);
    return x;
  }

  // `count` may be more or less than a vector's worth.
  HWY_INLINE V term_at(const T* from, int64_t count) const {
    return term(hn::LoadNOr(hn::Set(kTag, neutral_), kTag, from, count));
  }

  static HWY_INLINE void combine_lanes_into(V lanes, double& total) {
    if constexpr (Combine == Kind::kSum) {
      total += hn::ReduceSum(kTag, lanes);
    } else if constexpr (Combine == Kind::kProduct) {
      HWY_ALIGN T factors[kWidth];
      hn::Store(lanes, kTag, factors);
      for (const T factor : factors) total *= factor;
    } else if (!hn::AllFalse(kTag, hn::IsNaN(lanes))) {
      total = std::numeric_limits<double>::quiet_NaN();
    } else if constexpr (Combine == Kind::kMax) {
      total = std::max<double>(total, hn::ReduceMax(kTag, lanes));
    } else {
      total = std::min<double>(total, hn::ReduceMin(kTag, lanes));
    }
  }

  HWY_INLINE V combine_block(const T* from, int64_t count) const {
    constexpr int64_t kLookAhead = 4096 / sizeof(T);
    V a = hn::Set(kTag, neutral_);
    V b = a;
    V c = a;
    V d = a;
    for (; count >= 4 * kWidth; count -= 4 * kWidth, from += 4 * kWidth) {
      for (int64_t i = 0; i < 4 * kWidth; i += 64 / sizeof(T))
        __builtin_prefetch(from + kLookAhead + i);
      a = combine(a, term(hn::LoadU(kTag, from)));
      b = combine(b, term(hn::LoadU(kTag, from + kWidth)));
      c = combine(c, term(hn::LoadU(kTag, from + (2 * kWidth))));
      d = combine(d, term(hn::LoadU(kTag, from + (3 * kWidth))));
    }
    for (; count > 0; count -= kWidth, from += kWidth) a = combine(a, term_at(from, count));
    return combine(combine(a, b), combine(c, d));
  }

  // Rows that fill no vector are quicker one element at a time.
  template <int Length = 7>
  void add_short_rows(double* totals) const {
    if constexpr (Length > 2) {
      if (matrix_.length < Length) return add_short_rows<Length - 1>(totals);
    }
    const T* from = reinterpret_cast<const T*>(matrix_.data);
    for (int64_t row = 0; row < matrix_.results; ++row, from += matrix_.result_stride) {
      T sum = from[0];
#pragma GCC unroll 8
      for (int i = 1; i < Length; ++i) sum += from[i];
      totals[row] += sum;
    }
  }

  void along_rows(double* totals) const {
    if constexpr (Combine == Kind::kSum && Counted == Term::kItself) {
      if (matrix_.length >= 2 && matrix_.length < 8 && source_.in_place())
        return add_short_rows(totals);
    }
    HWY_ALIGN T scratch[kBlock];
    const int64_t most = source_.in_place() ? 4 * kBlock : kBlock;
    for (int64_t row = 0; row < matrix_.results; ++row) {
      for (int64_t first = 0; first < matrix_.length; first += most) {
        const int64_t count = std::min(most, matrix_.length - first);
        const T* block = source_.read((row * matrix_.result_stride) + first, count, scratch);
        combine_lanes_into(combine_block(block, count), totals[row]);
      }
    }
  }

  static HWY_INLINE void combine_into(V lanes, double* totals, int64_t count) {
    const auto add = [&](auto wide, int64_t i) HWY_ATTR {
      if (count - i >= kDoubleLanes) {
        hn::StoreU(combine(hn::LoadU(kD, totals + i), wide), kD, totals + i);
      } else if (count > i) {
        hn::StoreN(combine(hn::LoadN(kD, totals + i, count - i), wide), kD, totals + i, count - i);
      }
    };
    if constexpr (std::is_same_v<T, double>) {
      add(lanes, 0);
    } else {
      add(hn::PromoteLowerTo(kD, lanes), 0);
      add(hn::PromoteUpperTo(kD, lanes), kDoubleLanes);
    }
  }

  void across_rows(int64_t first_row, int64_t first_column, double* totals) const {
    const int64_t end_row = std::min(matrix_.length, first_row + kRows);
    const int64_t columns = std::min(kWidestStrip, matrix_.results - first_column);
    const int64_t block = source_.in_place() ? columns : kBlock;
    HWY_ALIGN T partial[kWidestStrip];
    HWY_ALIGN T scratch[kStreams][kBlock];
    for (int64_t i = 0; i < columns; i += kWidth)
      hn::Store(hn::Set(kTag, neutral_), kTag, partial + i);
    for (int64_t row = first_row; row < end_row; row += kStreams) {
      const int64_t height = std::min(kStreams, end_row - row);
      for (int64_t column = 0; column < columns; column += block) {
        const int64_t count = std::min(block, columns - column);
        const T* streams[kStreams];
        for (int64_t i = 0; i < height; ++i) {
          const int64_t offset = ((row + i) * matrix_.element_stride) + first_column + column;
          streams[i] = source_.read(offset, count, scratch[i]);
        }
        combine_streams({streams, static_cast<size_t>(height)}, count, partial + column);
      }
    }
    for (int64_t i = 0; i < columns; i += kWidth)
      combine_into(hn::Load(kTag, partial + i), totals + i, columns - i);
  }

  // Combines whole vectors from four streams, in as few instructions as possible: those that wait
  // for memory fill the reorder buffer and delay later loads. Returns the number of elements done.
  static HWY_INLINE int64_t combine_four(const T* const* streams, int64_t count, T* partial) {
    const std::array rows{streams[0], streams[1], streams[2], streams[3]};
    V witness = hn::Zero(kTag);  // NOLINT(misc-const-correctness): an extreme changes it.
    int64_t i = 0;
#pragma GCC unroll 2
    for (; i + kWidth <= count; i += kWidth) {
      const V a = hn::LoadU(kTag, rows[0] + i);
      const V b = hn::LoadU(kTag, rows[1] + i);
      const V c = hn::LoadU(kTag, rows[2] + i);
      const V d = hn::LoadU(kTag, rows[3] + i);
      const V before = hn::Load(kTag, partial + i);
      if constexpr (kExtreme) {
        witness = hn::MulAdd(a, b, hn::MulAdd(c, d, witness));
        hn::Store(take(take(take(take(before, a), b), c), d), kTag, partial + i);
      } else {
        // Combine the four first, so that the running total is rounded only once.
        hn::Store(combine(before, take(take(take(term(a), b), c), d)), kTag, partial + i);
      }
    }
    // A minimum or maximum may have dropped a NaN. It is idempotent, so the caller can redo the
    // block.
    return hn::AllFalse(kTag, hn::IsNaN(witness)) ? i : 0;
  }

  // On x86, min and max propagate a NaN in `total`, but drop one in `x`.
  static HWY_INLINE V take(V total, V x) {
    if constexpr (Combine == Kind::kMax && HWY_ARCH_X86) return hn::Max(x, total);
    if constexpr (Combine == Kind::kMin && HWY_ARCH_X86) return hn::Min(x, total);
    if constexpr (Counted == Term::kSquare) return hn::MulAdd(x, x, total);
    return combine(total, term(x));
  }

  HWY_INLINE void combine_streams(std::span<const T* const> streams, int64_t count,
                                  T* partial) const {
    int64_t i = streams.size() == kStreams ? combine_four(streams.data(), count, partial) : 0;
    for (; i < count; i += kWidth) {
      V total = hn::Set(kTag, neutral_);
      for (const T* stream : streams) total = combine(total, term_at(stream + i, count - i));
      hn::Store(combine(hn::Load(kTag, partial + i), total), kTag, partial + i);
    }
  }

  const Matrix& matrix_;
  Source<T> source_;
  T neutral_;
};

template <class T>
void reduce_in(const Reduction& reduction, const Matrix& matrix, double* totals) {
  if (reduction.kind == Kind::kMax) return Reducer<T, Kind::kMax>(matrix).run(totals);
  if (reduction.kind == Kind::kMin) return Reducer<T, Kind::kMin>(matrix).run(totals);
  if (reduction.power == 1) return Reducer<T, Kind::kSum, Term::kMagnitude>(matrix).run(totals);
  if (reduction.power == 2) return Reducer<T, Kind::kSum, Term::kSquare>(matrix).run(totals);
  Reducer<T, Kind::kSum>(matrix, reduction.power).run(totals);
}

}  // namespace

void reduce_lanes(const Reduction& reduction, const Matrix& matrix, double* totals) {
  // A product's range and a general power's accuracy both need more than fp32.
  if (reduction.kind == Kind::kProduct) return Reducer<double, Kind::kProduct>(matrix).run(totals);
  const bool simple = reduction.power == 0 || reduction.power == 1 || reduction.power == 2;
  // The sum of a block of bytes is exact in fp32.
  const bool fits = is_float(matrix.dtype) ? reduction.dtype == DType::kF32
                                           : is_byte(matrix.dtype) && reduction.power == 0;
  if (simple && fits) {
    return reduce_in<float>(reduction, matrix, totals);
  }
  reduce_in<double>(reduction, matrix, totals);
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(reduce_lanes);

double neutral_of(Reduction::Kind kind) {
  constexpr double kFar = std::numeric_limits<double>::infinity();
  if (kind == Reduction::Kind::kMax) return -kFar;
  if (kind == Reduction::Kind::kMin) return kFar;
  return kind == Reduction::Kind::kProduct ? 1 : 0;
}

void reduce_matrix(const Reduction& reduction, const Matrix& matrix, double* totals) {
  NARROWCAST_DISPATCH(reduce_lanes)(reduction, matrix, totals);
}

}  // namespace narrowcast::kernels
#endif
