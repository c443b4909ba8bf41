#include "runtime/movement.h"

#include "ops/registry.h"
#include "reference/families.h"
#include "reference/scalar.h"
#include "tensor/reader.h"

namespace narrowcast::reference {
namespace {

void range(const Call& call) {
  const Shape shape = ops::result_shape(call.query());
  visit_wide(call.input(0).dtype(), [&]<class T>() {
    const Tensor result = Tensor::empty(kDTypeOf<T>, shape);
    const T start = scalar_of<T>(call.input(0));
    const T step = scalar_of<T>(call.input(2));
    for (int64_t i = 0; i < result.size(); ++i) {
      result.mutable_data<T>()[i] = kAdd(start, kMultiply(static_cast<T>(i), step));
    }
    call.outputs[0] = result.contiguous(call.input(0).dtype());
  });
}

}  // namespace

std::span<const Entry> movement_kernels() {
  static const std::vector<Entry> entries = [] {
    std::vector<Entry> all{{Op::Range, range}};
    for (const auto& [op, kernel] : runtime::movements()) all.push_back({op, kernel});
    return all;
  }();
  return entries;
}

}  // namespace narrowcast::reference
