#pragma once

#include <array>
#include <span>

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

namespace narrowcast::reference {

/// Computes `count` results from as many elements of each operand.
using BlockFunction = FunctionRef<void(const void* const* operands, void* results, int64_t count)>;

/// Applies `function` to up to four operands, broadcast together and converted to `work`. Its
/// results, of type `produced`, are converted to `dtype` and laid out like the largest operand.
Tensor map_blocks(std::span<const Tensor* const> operands, DType work, DType produced, DType dtype,
                  ThreadPool& pool, BlockFunction function);

/// map_blocks for a function of `Count` elements of type T.
template <class T, size_t Count, class Function>
Tensor map_elements(std::span<const Tensor* const> operands, DType dtype, ThreadPool& pool,
                    const Function& function) {
  return [&]<size_t... I>(std::index_sequence<I...>) {
    using Result = decltype(function((static_cast<void>(I), T{})...));
    return map_blocks(operands, kDTypeOf<T>, kDTypeOf<Result>, dtype, pool,
                      [&](const void* const* blocks, void* results, int64_t count) {
                        const std::array in{static_cast<const T*>(blocks[I])...};
                        auto* out = static_cast<Result*>(results);
                        for (int64_t i = 0; i < count; ++i) out[i] = function(in[I][i]...);
                      });
  }(std::make_index_sequence<Count>{});
}

}  // namespace narrowcast::reference
