#include "reference/map.h"

#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::reference {

Tensor map_blocks(std::span<const Tensor* const> operands, DType work, DType produced, DType dtype,
                  ThreadPool& pool, BlockFunction function) {
  constexpr size_t kMostOperands = 4;
  constexpr int64_t kBlock = 512;
  const auto [shape, order] = common_layout(operands);
  Tensor result = empty_in_order(dtype, shape, order);
  std::array<Reader, kMostOperands> readers;
  for (size_t i = 0; i < operands.size(); ++i) {
    readers.at(i) = Reader(permuted(broadcast_to(*operands[i], shape), order));
  }
  const int64_t element_size = size_of(dtype);
  pool.run_ranges(result.size(), 16 * kBlock, 1, [&](int64_t begin, int64_t end) {
    alignas(double) std::byte scratch[kMostOperands + 1][kBlock * sizeof(double)];
    std::array<const void*, kMostOperands> blocks{};
    for (int64_t first = begin; first < end; first += kBlock) {
      const int64_t count = std::min(kBlock, end - first);
      for (size_t i = 0; i < operands.size(); ++i) {
        blocks[i] = readers[i].read(first, count, work, scratch[i]);
      }
      std::byte* target = result.mutable_data() + (first * element_size);
      std::byte* results = produced == dtype ? target : scratch[kMostOperands];
      function(blocks.data(), results, count);
      if (results != target) convert_elements(produced, results, 1, dtype, target, count);
    }
  });
  return result;
}

}  // namespace narrowcast::reference
