#include <cmath>

#include "base/errors.h"
#include "base/poller.h"
#include "ops/registry.h"
#include "reference/families.h"
#include "tensor/reader.h"

// NonMaxSuppression. It ends in indices, so it computes in fp32, the one type that it is given.
namespace narrowcast::reference {
namespace {

struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;
  float area;
};

Box box_at(const float* given, bool by_centre) {
  Box box{};
  for (size_t axis = 0; axis < 2; ++axis) {
    const float a = given[axis];
    const float b = given[axis + 2];
    box.low[axis] = by_centre ? a - (b / 2) : std::min(a, b);
    box.high[axis] = by_centre ? a + (b / 2) : std::max(a, b);
  }
  box.area = (box.high[0] - box.low[0]) * (box.high[1] - box.low[1]);
  return box;
}

bool overlap(const Box& a, const Box& b, float threshold) {
  const float height = std::min(a.high[0], b.high[0]) - std::max(a.low[0], b.low[0]);
  const float width = std::min(a.high[1], b.high[1]) - std::max(a.low[1], b.low[1]);
  if (std::min(height, width) <= 0) return false;
  const float shared = height * width;
  return shared / (a.area + b.area - shared) > threshold;
}

struct Criteria {
  int64_t most;
  float overlap;
  std::optional<float> score;
  bool by_centre;
};

// Candidates come off a heap, as often only the first few are needed.
std::vector<int64_t> choose(const float* boxes, std::span<const float> scores,
                            const Criteria& criteria) {
  std::vector<std::pair<float, int64_t>> heap;
  for (int64_t i = 0; i < std::ssize(scores); ++i) {
    if (criteria.score ? scores[i] > *criteria.score : !std::isnan(scores[i])) {
      heap.emplace_back(scores[i], -i);  // Of equal scores, the earlier comes first.
    }
  }
  std::ranges::make_heap(heap);
  std::vector<int64_t> chosen;
  std::vector<Box> kept;
  Poller poller;
  for (; !heap.empty() && std::ssize(chosen) < criteria.most; heap.pop_back()) {
    poller.advance(1 + std::ssize(kept));
    std::ranges::pop_heap(heap);
    const int64_t index = -heap.back().second;
    const Box box = box_at(boxes + (4 * index), criteria.by_centre);
    const auto hides = [&](const Box& other) { return overlap(other, box, criteria.overlap); };
    if (std::ranges::any_of(kept, hides)) continue;
    chosen.push_back(index);
    kept.push_back(box);
  }
  return chosen;
}

template <class T>
std::optional<T> optional_scalar(const Call& call, size_t index) {
  const Tensor* given = call.optional(index);
  return given ? std::optional(scalar_of<T>(*given)) : std::nullopt;
}

void suppress(const Call& call) {
  ops::result_shape(call.query());
  const Criteria criteria{
      optional_scalar<int64_t>(call, 2).value_or(0), optional_scalar<float>(call, 3).value_or(0),
      optional_scalar<float>(call, 4), call.attributes().flag("center_point_box")};
  if (!(criteria.overlap >= 0 && criteria.overlap <= 1)) {
    fail("iou_threshold is {}; expected 0 to 1", criteria.overlap);
  }
  const Tensor boxes = call.input(0).contiguous(DType::kF32);
  const Tensor scores = call.input(1).contiguous(DType::kF32);
  const int64_t classes = scores.shape()[1];
  const int64_t count = scores.shape()[2];
  std::vector<std::vector<int64_t>> chosen(count > 0 ? scores.size() / count : 0);
  call.pool.run(std::ssize(chosen), 20 * count, [&](int64_t task, int) {
    chosen[task] = choose(boxes.data<float>() + (task / classes * count * 4),
                          std::span(scores.data<float>() + (task * count), count), criteria);
  });
  std::vector<int64_t> rows;
  for (int64_t task = 0; task < std::ssize(chosen); ++task) {
    for (const int64_t box : chosen[task]) {
      rows.insert(rows.end(), {task / classes, task % classes, box});
    }
  }
  call.outputs[0] = Tensor::of({std::ssize(rows) / 3, 3}, rows);
}

constexpr Entry kSuppressionKernels[] = {{Op::NonMaxSuppression, suppress}};

}  // namespace

std::span<const Entry> suppression_kernels() { return kSuppressionKernels; }

}  // namespace narrowcast::reference
