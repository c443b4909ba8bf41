#include "runtime/movement.h"

#include <algorithm>

#include "support.h"
#include "tensor/views.h"

namespace narrowcast::runtime {
namespace {

Tensor run_reshape(const Tensor& x, const Shape& shape) {
  const Tensor sizes = Tensor::of({shape.size()}, std::vector(shape.begin(), shape.end()));
  const ir::Node node{.op = ir::Op::Reshape, .inputs = {0, 1}, .outputs = {2}};
  const std::array inputs{&x, &sizes};
  Tensor result;
  ThreadPool pool(2);
  const auto& [op, kernel] = *std::ranges::find(movements(), node.op, &Movement::op);
  kernel({node, inputs, {&result, 1}, pool});
  return result;
}

TEST(Movement, ShuffledChannelsStayLast) {
  const Tensor groups = permuted(test::random(DType::kF32, {2, 14, 14, 3, 20}), {0, 4, 3, 1, 2});
  const Tensor image = run_reshape(groups, {2, 60, 14, 14});
  EXPECT_TRUE(permuted(image, {0, 2, 3, 1}).is_contiguous());
  EXPECT_EQ(image.to_vector<float>(), groups.to_vector<float>());
}

TEST(Movement, ReshapeKeepsTheElementsOfAnyLayoutAndCopiesOnlyWhenItMust) {
  const Shape from{2, 1, 3, 4, 2};
  Dims order = Dims::range(0, from.size());
  do {
    const Tensor x = dense_in_order(test::random(DType::kF32, from), order);
    for (const Tensor& source : {x, broadcast_to(sliced(x, 3, 0, 1), from)}) {
      for (const Shape& shape : {Shape{48}, Shape{6, 8}, Shape{1, 2, 12, 1, 2, 1}, Shape{3, 2, 8},
                                 Shape{2, 6, 4}, Shape{2, 3, 2, 2, 2}}) {
        const Tensor got = run_reshape(source, shape);
        const Tensor expected = reshaped(source, shape);
        EXPECT_EQ(test::distance(got, expected), 0);
        EXPECT_EQ(got.storage() == x.storage(), expected.storage() == x.storage());
      }
    }
  } while (std::next_permutation(order.begin(), order.end()));
}

}  // namespace
}  // namespace narrowcast::runtime
