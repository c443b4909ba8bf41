#pragma once

#include <random>

#include "ops/expansion.h"

namespace narrowcast::test {

using ops::Term;

/// The random choices from which a graph is made, and the operands that they give.
class Dice {
 public:
  explicit Dice(uint64_t seed) : generator_(seed) {}

  /// Both ends are included.
  int64_t between(int64_t low, int64_t high);
  double real(double low, double high);
  bool one_in(int64_t count) { return between(1, count) == 1; }
  int64_t flag() { return between(0, 1); }
  template <class Range>
  auto pick(const Range& choices) {
    return *std::next(std::begin(choices), between(0, std::ssize(choices) - 1));
  }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return pick<std::initializer_list<T>>(choices);
  }
  ir::Ints ints(int64_t count, int64_t low, int64_t high);
  ir::Ints permutation(int64_t count);

  /// Small, and often just beside a vector's length.
  int64_t size();
  DType float_type();
  /// One of `x`'s, counted from either end. Fails for a scalar.
  int64_t axis(Term x);
  Tensor tensor(DType dtype, const Shape& shape, double low, double high);

  /// A constant of `like`'s type.
  Term weights(Term like, const Shape& shape, double low = -1, double high = 1);
  Term constant(Term like, DType dtype, const Shape& shape, double low, double high);
  /// A new input of the model.
  Term input(ops::Builder& builder, DType dtype, const Shape& shape, double low = -2,
             double high = 2);
  /// An earlier value, an input or a constant, of `like`'s type.
  Term operand(Term like, const Shape& shape);
  /// An operand that broadcasts to `x`.
  Term partner(Term x);
  /// The elements of `x`, in some shape of that rank.
  Term with_rank(Term x, int64_t rank);

  /// One for each input that has been made.
  std::vector<Tensor> inputs;
  /// The values of the main graph that later nodes may read.
  ir::ValueIds values;

 private:
  std::mt19937_64 generator_;
};

/// Fails unless it is fully known.
Shape shape_of(Term x);

}  // namespace narrowcast::test
