#include "kernels/indexing.h"

#include <cmath>

#include "base/arithmetic.h"
#include "base/poller.h"
#include "kernels/axes.h"
#include "kernels/isa.h"
#include "tensor/index.h"
#include "tensor/views.h"

namespace narrowcast::kernels {
namespace {

// The places of an Indexing as rows, with those of the tensor that is gathered into or scattered.
class IndexWalk {
 public:
  IndexWalk(Indexing indexing, const Dims& own_strides)
      : at_(std::move(indexing)), own_strides_(own_strides) {
    merge_axes(at_.shape, std::array{&at_.data_strides, &at_.index_strides, &own_strides_}, 2);
  }

  int64_t length() const { return at_.shape.back(); }
  int64_t rows() const { return at_.shape.elements() / length(); }
  // Whether a row has one index, and lies side by side in both tensors.
  bool moves_runs() const {
    return at_.index_strides.back() == 0 && at_.data_strides.back() == 1 &&
           own_strides_.back() == 1;
  }

  // Calls `visit(data offset, own offset)` for the first place of each row.
  template <class Visit>
  void for_each_run(int64_t begin, int64_t end, const Visit& visit) const {
    for_each_row(begin, end, [&](int64_t data, const int64_t* index, int64_t own) {
      visit(data + resolve(index), own);
    });
  }

  // The same for each place.
  template <class Visit>
  void for_each_place(int64_t begin, int64_t end, const Visit& visit) const {
    const int64_t count = length();
    const int64_t data_step = at_.data_strides.back();
    const int64_t index_step = at_.index_strides.back();
    const int64_t own_step = own_strides_.back();
    const auto with = [&](const auto& offset_of) {
      for_each_row(begin, end, [=](int64_t data, const int64_t* index, int64_t own) {
#pragma GCC unroll 2
        for (int64_t i = 0; i < count; ++i, data += data_step, index += index_step, own += own_step)
          visit(data + offset_of(index), own);
      });
    };
    if (at_.sizes.size() == 1) {
      with([size = at_.sizes[0], step = at_.steps[0]](const int64_t* index) {
        return resolve_index(*index, size) * step;
      });
    } else {
      with([this](const int64_t* index) { return resolve(index); });
    }
  }

 private:
  int64_t resolve(const int64_t* index) const {
    int64_t offset = 0;
    for (int64_t i = 0; i < at_.sizes.size(); ++i)
      offset += resolve_index(index[i * at_.component_stride], at_.sizes[i]) * at_.steps[i];
    return offset;
  }

  template <class Visit>
  void for_each_row(int64_t begin, int64_t end, const Visit& visit) const {
    const int64_t axis = at_.shape.size() - 2;
    const Shape outer = at_.shape.slice(0, axis + 1);
    Poller poller;
    while (begin < end) {
      const int64_t count = std::min(end - begin, outer[axis] - (begin % outer[axis]));
      const int64_t data = offset_at(begin, outer, at_.data_strides);
      const int64_t* index =
          at_.indices.data<int64_t>() + offset_at(begin, outer, at_.index_strides);
      const int64_t own = offset_at(begin, outer, own_strides_);
      for (int64_t i = 0; i < count; ++i) {
        poller.advance(length());
        visit(data + (i * at_.data_strides[axis]), index + (i * at_.index_strides[axis]),
              own + (i * own_strides_[axis]));
      }
      begin += count;
    }
  }

  Indexing at_;
  Dims own_strides_;
};

template <class Visitor>
void visit_width(DType dtype, const Visitor& visitor) {
  const int64_t size = size_of(dtype);
  if (size == 1) visitor.template operator()<uint8_t>();
  if (size == 2) visitor.template operator()<uint16_t>();
  if (size == 4) visitor.template operator()<uint32_t>();
  if (size == 8) visitor.template operator()<uint64_t>();
}

// A call to the C library costs more than a short run does.
template <class T>
void copy_run(const T* from, int64_t count, T* to) {
  constexpr int64_t kPiece = 16 / sizeof(T);
  if (count >= kPiece && count <= 8 * kPiece) {
    for (int64_t i = 0; i < count - kPiece; i += kPiece) {
      std::memcpy(to + i, from + i, 16);
      asm("");  // Or the compiler turns the loop back into that call.
    }
    std::memcpy(to + count - kPiece, from + count - kPiece, 16);
  } else {
    std::memcpy(to, from, count * sizeof(T));
  }
}

// The processor fetches the rest of a long run by itself.
template <class T>
void prefetch_run(const T* from, int64_t count) {
  constexpr int64_t kLine = 64 / sizeof(T);
  for (int64_t i = 0; i < std::min(count, 4 * kLine); i += kLine) __builtin_prefetch(from + i);
  asm volatile("");  // GCC drops a call that only prefetches.
}

// Each thread walks all runs and writes those that start in its part, so updates keep their order.
template <class T, class Combine>
void scatter_as(const Tensor& data, const IndexWalk& walk, const T* from, ThreadPool& pool,
                Combine combine) {
  constexpr int64_t kShortestSharedRun = 32;
  T* to = data.mutable_data<T>();
  if (!walk.moves_runs()) {
    walk.for_each_place(0, walk.rows(), [=](int64_t place, int64_t own) {
      to[place] = combine(to[place], from[own]);
    });
    return;
  }
  const int64_t length = walk.length();
  const int64_t part =
      length < kShortestSharedRun ? data.size() : divide_up(data.size(), pool.size());
  const double cost =
      0.2 * static_cast<double>(walk.rows() * length) / static_cast<double>(data.size());
  pool.run_ranges(data.size(), part, cost, [&](int64_t begin, int64_t end) {
    walk.for_each_run(0, walk.rows(), [=](int64_t place, int64_t own) {
      if (place < begin || place >= end) return;
      if constexpr (std::is_integral_v<T>) {
        copy_run(from + own, length, to + place);
      } else {
        std::transform(to + place, to + place + length, from + own, to + place, combine);
      }
    });
  });
}

}  // namespace

Tensor gather(const Tensor& data, Indexing indexing, ThreadPool& pool) {
  Tensor result = Tensor::empty(data.dtype(), indexing.shape);
  if (result.size() == 0) return result;
  const IndexWalk walk(std::move(indexing), result.strides());
  const int64_t length = walk.length();
  const double cost = 4 + ((walk.moves_runs() ? 0.1 : 0.7) * static_cast<double>(length));
  // The rows of a table that is out of the cache are asked for several at a time.
  const bool is_large = 2 * data.bytes() > second_level_cache_bytes();
  const int64_t together = is_large ? 32 : walk.rows();
  visit_width(data.dtype(), [&]<class T>() {
    const T* from = data.data<T>();
    T* to = result.mutable_data<T>();
    pool.run_ranges(walk.rows(), 16384 / length, cost, [&](int64_t begin, int64_t end) {
      if (!walk.moves_runs()) {
        walk.for_each_place(begin, end, [=](int64_t place, int64_t own) { to[own] = from[place]; });
        return;
      }
      for (int64_t first = begin; first < end; first += together) {
        const int64_t last = std::min(end, first + together);
        if (is_large) {
          walk.for_each_run(first, last,
                            [=](int64_t place, int64_t) { prefetch_run(from + place, length); });
        }
        walk.for_each_run(first, last, [=](int64_t place, int64_t own) {
          copy_run(from + place, length, to + own);
        });
      }
    });
  });
  return result;
}

void scatter(const Tensor& data, Indexing indexing, const Tensor& updates,
             std::optional<Binary> combine, ThreadPool& pool) {
  if (updates.size() == 0) return;
  const IndexWalk walk(std::move(indexing), updates.strides());
  if (data.size() == 0) walk.for_each_place(0, 1, [](int64_t, int64_t) {});  // It fails.
  const auto with = [&](auto function) {
    scatter_as(data, walk, updates.data<float>(), pool, function);
  };
  if (combine == Binary::kAdd) with(std::plus{});
  if (combine == Binary::kMultiply) with(std::multiplies{});
  if (combine == Binary::kMaximum)
    with([](float a, float b) { return b > a || std::isnan(b) ? b : a; });
  if (combine == Binary::kMinimum)
    with([](float a, float b) { return b < a || std::isnan(b) ? b : a; });
  if (combine) return;
  visit_width(data.dtype(), [&]<class T>() {
    scatter_as(data, walk, updates.data<T>(), pool, [](T, T update) { return update; });
  });
}

}  // namespace narrowcast::kernels
