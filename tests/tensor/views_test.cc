#include "tensor/views.h"

#include <numeric>

#include "support.h"
#include "tensor/arena.h"

namespace narrowcast {
namespace {

using testing::ElementsAre;

Tensor counting(const Shape& shape) {
  std::vector<int32_t> values(shape.elements());
  std::iota(values.begin(), values.end(), 0);
  return Tensor::of(shape, values);
}

TEST(Views, ReadThroughTheirStrides) {
  const Tensor x = counting({2, 3});
  EXPECT_THAT(permuted(x, {1, 0}).to_vector<int32_t>(), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(sliced(x, 1, 2, 2, -2).to_vector<double>(), ElementsAre(2, 0, 5, 3));
  EXPECT_THAT(broadcast_to(selected(x, 1, 1), {2, 2}).to_vector<int32_t>(),
              ElementsAre(1, 4, 1, 4));
}

TEST(Views, ReshapeCopiesOnlyWhenItMust) {
  const Tensor image = permuted(counting({2, 4, 6, 3}), {0, 3, 1, 2});
  for (const Shape& shape : {Shape{2, 3, 24}, Shape{2, 1, 3, 2, 2, 6}, Shape{2, 3, 6, 4}}) {
    EXPECT_EQ(reshaped(image, shape).data(), image.data());
    EXPECT_EQ(reshaped(image, shape).to_vector<int32_t>(), image.to_vector<int32_t>());
  }
  EXPECT_NE(reshaped(image, {2, 72}).data(), image.data());
  EXPECT_EQ(reshaped(image, {2, 72}).to_vector<int32_t>(), image.to_vector<int32_t>());
}

TEST(Views, MemoryOrderSurvivesAllocation) {
  const Tensor image = empty_in_order(DType::kF32, {1, 8, 4, 5}, {0, 2, 3, 1});
  EXPECT_EQ(memory_order(image), (Dims{0, 2, 3, 1}));
  EXPECT_EQ(image.strides()[1], 1);
}

TEST(Shapes, BroadcastWithDynamicSizes) {
  EXPECT_EQ(broadcast_shapes({kDynamic, 1, kDynamic}, {5, 3}), (Shape{kDynamic, 5, 3}));
  EXPECT_EQ(test::error_of([] { broadcast_shapes({2, 3}, {4}); }),
            "shapes [2, 3] and [4] do not broadcast");
}

TEST(Shapes, RefuseSizesThatWouldOverflow) {
  EXPECT_THAT(test::error_of([] { Tensor::empty(DType::kF32, {INT64_MAX, 4}); }),
              testing::HasSubstr("too large"));
}

TEST(Arena, ReusesStorageOnlyWhenNoViewIsLeft) {
  Arena arena;
  const Arena::Scope scope(&arena);
  Tensor view = selected(Tensor::empty(DType::kF32, {4, 100}), 0, 0);
  const void* first = view.data();
  EXPECT_NE(Tensor::empty(DType::kF32, {400}).data(), first);
  view = {};
  EXPECT_EQ(Tensor::empty(DType::kF32, {390}).data(), first);
}

}  // namespace
}  // namespace narrowcast
