#include "tensor/paging.h"

#include "support.h"
#include "tensor/views.h"

namespace narrowcast {
namespace {

TEST(Paging, APagedOutTensorKeepsItsValuesAndItsLayoutWhenReleased) {
  const Tensor original = permuted(test::random(DType::kF32, {700, 500}), {1, 0});
  const Tensor paged = paged_out(original);
  EXPECT_NE(paged.storage(), original.storage());
  EXPECT_EQ(paged.strides(), original.strides());
  EXPECT_EQ(paged, original);
  release_pages(sliced(paged, 1, 699, 690, -1));
  EXPECT_EQ(paged, original);
}

TEST(Paging, ReleasingATensorThatIsInNoFileDoesNotEraseIt) {
  const Tensor tensor = test::random(DType::kF32, {700, 500});
  const Tensor copy = tensor.clone();
  release_pages(tensor);
  EXPECT_EQ(tensor, copy);
}

}  // namespace
}  // namespace narrowcast
