#include "ops/tosa/tosa.h"

namespace narrowcast::ops::tosa {

std::vector<Definition> definitions() {
  // The operators that widening and diagnosis look for.
  constexpr std::pair<Op, Op> kEquivalents[] = {{Op::TosaADD, Op::Add},
                                                {Op::TosaCAST, Op::Cast},
                                                {Op::TosaMUL, Op::Mul},
                                                {Op::TosaPOW, Op::Pow},
                                                {Op::TosaSUB, Op::Sub}};
  std::vector<Definition> all;
  for (const auto family :
       {elementwise_expansions(), fixed_point_expansions(), movement_expansions(),
        product_expansions(), reduction_expansions(), resize_expansions()}) {
    all.insert(all.end(), family.begin(), family.end());
  }
  for (Definition& entry : all) {
    entry.has_preconditions = true;
    for (const auto& [own, onnx] : kEquivalents) {
      if (own == entry.op) entry.onnx_equivalent = onnx;
    }
  }
  return all;
}

}  // namespace narrowcast::ops::tosa
