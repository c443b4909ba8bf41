#include <cstring>
#include <numeric>

#include "narrowcast/tensor.h"

namespace narrowcast {
namespace {

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
bool are_zeros_and_ones(const uint8_t* bytes, int64_t count) {
  using Words = uint64_t __attribute__((vector_size(32)));
  Words seen{};
  int64_t done = 0;
  for (; done + 128 <= count; done += 128) {
    Words words[4];
#pragma GCC unroll 4
    for (int64_t i = 0; i < 4; ++i) std::memcpy(&words[i], bytes + done + (32 * i), sizeof(Words));
    seen |= (words[0] | words[1]) | (words[2] | words[3]);
  }
  const uint64_t all = std::accumulate(bytes + done, bytes + count,
                                       seen[0] | seen[1] | seen[2] | seen[3], std::bit_or{});
  return (all & ~uint64_t{0x0101010101010101}) == 0;
}

}  // namespace

Tensor with_valid_bools(Tensor foreign) {
  if (foreign.dtype() != DType::kBool ||
      (foreign.is_contiguous() && are_zeros_and_ones(foreign.data<uint8_t>(), foreign.size())))
    return foreign;
  return Tensor::borrow(DType::kU8, {}, foreign.data())
      .view(foreign.shape(), foreign.strides())
      .contiguous(DType::kBool);
}

}  // namespace narrowcast
