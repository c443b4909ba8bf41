#include "ops/random.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "ops/registry.h"
#include "reference/families.h"
#include "tensor/reader.h"

// An element's noise is a hash of its node's key and its own number. With no state, it is the same
// in every run, in every mode and on any number of threads.
namespace narrowcast::reference {
namespace {

// Output number `index` of the SplitMix64 generator that starts from `key`.
uint64_t bits_at(uint64_t key, uint64_t index) {
  uint64_t z = key + ((index + 1) * 0x9e3779b97f4a7c15);
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

// From 0 up to 1, with `digits` binary digits.
double fraction(uint64_t bits, int digits = 53) {
  return static_cast<double>(bits >> (64 - digits)) / static_cast<double>(uint64_t{1} << digits);
}

uint64_t key_of(const Call& call) {
  const auto* seed = call.attributes().find<float>("seed");
  uint64_t key = bits_at(
      seed ? std::bit_cast<uint32_t>(*seed) : call.attributes().integer(ops::kStream, 0), 0);
  const bool has_shape = call.node.op == Op::RandomNormal || call.node.op == Op::RandomUniform;
  for (const Tensor* iteration : call.inputs.subspan(has_shape ? 0 : 1)) {
    key = bits_at(key, scalar_of<uint64_t>(*iteration));
  }
  return key;
}

DType dtype_of(const Call& call) { return call.attributes().dtype("dtype", DType::kF32); }

template <class Draw>
void fill_with(const Call& call, const Draw& draw) {
  const Tensor result = Tensor::empty(DType::kF64, ops::result_shape(call.query()));
  call.pool.run_ranges(result.size(), 1024, 20, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) result.mutable_data<double>()[i] = draw(i);
  });
  call.outputs[0] = result.contiguous(dtype_of(call));
}

void uniform(const Call& call) {
  // No more digits than the type holds, so that rounding cannot make a fraction 1.
  const DType dtype = dtype_of(call);
  const int digits = dtype == DType::kF64   ? 53
                     : dtype == DType::kF32 ? 24
                     : dtype == DType::kF16 ? 11
                                            : 8;
  const uint64_t key = key_of(call);
  const double low = call.attributes().real("low", 0);
  const double range = call.attributes().real("high", 1) - low;
  fill_with(call, [&](int64_t i) { return low + (range * fraction(bits_at(key, i), digits)); });
}

// By Box and Muller's method.
void normal(const Call& call) {
  const uint64_t key = key_of(call);
  const double mean = call.attributes().real("mean", 0);
  const double scale = call.attributes().real("scale", 1);
  fill_with(call, [&](int64_t i) {
    const double radius = std::sqrt(-2 * std::log(1 - fraction(bits_at(key, 2 * i))));
    const double angle = 2 * std::numbers::pi * fraction(bits_at(key, (2 * i) + 1));
    return mean + (scale * radius * std::cos(angle));
  });
}

constexpr Entry kRandomKernels[] = {
    {Op::RandomNormal, normal},
    {Op::RandomNormalLike, normal},
    {Op::RandomUniform, uniform},
    {Op::RandomUniformLike, uniform},
};

}  // namespace

std::span<const Entry> random_kernels() { return kRandomKernels; }

}  // namespace narrowcast::reference
