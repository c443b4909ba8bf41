#include "language/convert/assembly.h"

#include "onnx_io/onnx_io.h"
#include "ops/expansion.h"
#include "ops/rotation.h"
#include "passes/equal_constants.h"
#include "rewrite/dead_code.h"
#include "targets/onnx/spelling.h"

namespace narrowcast::language {
namespace {

using ops::Term;

Term vector_constant(Rewriter& rw, const std::vector<float>& values) {
  return {&rw, rw.constant(Tensor::of({std::ssize(values)}, values))};
}

Term divided(Rewriter& rw, Term x, const quantize::InputTransform& transform) {
  std::vector<float> factors = transform.divisors;
  for (float& factor : factors) factor = 1 / factor;
  return x * vector_constant(rw, factors);
}

Term turned(Rewriter& rw, Term x, const quantize::InputTransform& transform) {
  if (transform.rotation == 1) return x;
  // The file spells a rotation with Reshapes, which need the rank: [batch, tokens, channels].
  const Term ranked = x.rank() ? x : x.with_rank(3);
  return {&rw, ops::add_rotate(rw, ranked.id, std::ssize(transform.divisors), transform.rotation)};
}

class Assembler {
 public:
  Assembler(const Matrices& matrices, Rounder& rounder, std::span<const int> widths)
      : matrices_(matrices), rounder_(rounder), widths_(widths) {
    for (size_t i = 0; i < matrices.all.size(); ++i) {
      for (const ValueId result : {matrices.all[i].product, matrices.all[i].lookup}) {
        if (result != kAbsent) by_result_[result] = i;
      }
    }
  }

  // As a Rewriter's rule.
  bool narrow(Rewriter& rw, Node& node) {
    const auto found = by_result_.find(node.output());
    if (found == by_result_.end()) return false;
    const ValueId result = node.output();
    const DType dtype = rw.module().dtype(result);
    const Term made = node.op == Op::Gather ? look_up(rw, std::move(node), found->second)
                                            : multiply(rw, std::move(node), found->second);
    rw.define(result, made.cast(dtype).id);
    return true;
  }

 private:
  enum Key : int8_t { kWeights = -1, kRows = -2 };

  Term weights(Rewriter& rw, size_t matrix, const Node& reader) {
    return {&rw, rw.once({kWeights, static_cast<int64_t>(matrix)}, [&] {
              const auto& [codes, scales] = rounder_.rounded(matrix, widths_[matrix]);
              const ValueId stored = reader.inputs[reader.op == Op::Gather ? 0 : 1];
              return ValueIds{passes::add_quantized_weights(
                  rw, {codes, scales, {}, block_encoding(widths_[matrix]), 1},
                  rw.module().values[stored].name + "_codes")};
            })[0]};
  }

  Term multiply(Rewriter& rw, Node node, size_t matrix) {
    const size_t group = matrices_.all[matrix].group;
    const quantize::InputTransform& transform = rounder_.transform(group);
    const ValueId rows = rw.once({kRows, static_cast<int64_t>(group)}, [&] {
      Term x = Term{&rw, node.inputs[0]}.cast(DType::kF32);
      if (!transform.offsets.empty()) x = x - vector_constant(rw, transform.offsets);
      return ValueIds{turned(rw, divided(rw, x, transform), transform).id};
    })[0];
    node.inputs = {rows, weights(rw, matrix, node).transposed({1, 0}).id};
    const Term product{&rw, rw.add(std::move(node), 1)[0]};
    const std::vector<float>& bias = rounder_.bias(matrix);
    return bias.empty() ? product : product + vector_constant(rw, bias);
  }

  // The table holds transformed weights, and the same steps in the other order undo that.
  Term look_up(Rewriter& rw, Node node, size_t matrix) {
    const quantize::InputTransform& transform = rounder_.transform(matrices_.all[matrix].group);
    node.inputs[0] = weights(rw, matrix, node).id;
    return divided(rw, turned(rw, {&rw, rw.add(std::move(node), 1)[0]}, transform), transform);
  }

  const Matrices& matrices_;
  Rounder& rounder_;
  std::span<const int> widths_;
  std::map<ValueId, size_t> by_result_;
};

}  // namespace

std::pair<ir::Module, int64_t> assemble(const Matrices& matrices, Rounder& rounder,
                                        std::span<const int> widths, const Arithmetic& arithmetic) {
  Module module = matrices.module;
  Assembler assembler(matrices, rounder, widths);
  Rewriter::apply(module, [&](Rewriter& rw, Node& node) { return assembler.narrow(rw, node); });
  eliminate_dead_code(module);
  targets::spell_in_onnx(module);
  passes::merge_equal_constants(module, [](const Tensor&) { return true; });
  arithmetic.write(module.metadata);
  return onnx_io::read_back(module);
}

}  // namespace narrowcast::language
