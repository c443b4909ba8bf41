#include "rewrite/widen.h"

#include "ops/registry.h"
#include "rewrite/index_arithmetic.h"
#include "rewrite/rewriter.h"

namespace narrowcast {
namespace {

// Operators whose result type comes from an attribute, and not from an operand.
bool makes_coefficients(Op op) {
  return op == Op::HannWindow || op == Op::HammingWindow || op == Op::BlackmanWindow ||
         op == Op::MelWeightMatrix;
}

// Its result holds only its operands' elements. A loop may make it in place, which a Cast would
// undo.
bool only_assembles(const Node& node) {
  const bool scatters = node.op == Op::ScatterND || node.op == Op::ScatterElements;
  return node.op == Op::Concat || (scatters && node.attributes.text("reduction", "none") == "none");
}

// The 16-bit results of Casts that only feed arithmetic in that type, which is computed wide
// anyway.
std::vector<bool> find_needless_rounding(const Module& module) {
  std::vector<int> other_readers = ir::count_uses(module);
  std::vector<bool> needless(module.values.size());
  ir::for_each_node(module.graph, [&](const Node& node) {
    const ops::Role role = ops::definition(node.op).role;
    if (node.op == Op::Cast || (role != ops::Role::kArithmetic && role != ops::Role::kProduct))
      return;
    for (const ValueId input : node.inputs) {
      if (input != kAbsent && module.dtype(input) == module.dtype(node.output()))
        --other_readers[input];
    }
  });
  ir::for_each_node(module.graph, [&](const Node& node) {
    if (node.op != Op::Cast) return;
    needless[node.output()] =
        other_readers[node.output()] == 0 && is_half(module.dtype(node.output())) &&
        module.dtype(node.inputs[0]) == DType::kF32 && !module.constant(node.inputs[0]);
  });
  return needless;
}

class Widener {
 public:
  Widener(const Module& module, DType wide, Rounding rounding)
      : wide_(wide),
        rounding_(rounding),
        fp8_is_float_(module.fp8_is_float),
        exact_(find_index_arithmetic(module)),
        needless_(rounding == Rounding::kAtCasts ? find_needless_rounding(module)
                                                 : std::vector<bool>(module.values.size())) {
    for (const ir::Value& value : module.values) declared_.push_back(value.type.dtype);
  }

  bool rewrite(Rewriter& rw, Node& node) const {
    const ops::Role role = ops::definition(node.op).role;
    if (role == ops::Role::kShape) return false;
    if (node.op == Op::BitCast) {
      node.inputs[0] = rw.as(node.inputs[0], declared_[node.inputs[0]]);
      return false;
    }
    const bool held_wide = rounding_ == Rounding::kEveryNodeHeldWide;
    if (role == ops::Role::kMovement && has_one_float_type(rw.module(), node)) {
      return held_wide && rw.module().constant(node.inputs[0]) && round_results(rw, node);
    }
    if (ops::canonical(node.op) == Op::Cast) {
      if (held_wide) return round_results(rw, node);
      const bool rounds =
          ((rounding_ != Rounding::kNone && !needless_[node.output()]) || exact_[node.output()]) &&
          declared_[node.inputs[0]] != DType::kBool;
      if (is_narrow(declared_[node.output()]) && !rounds) {
        node.attributes.set("to", ir::number_of(wide_));
      }
      return false;
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!is_read_narrow(node, i)) node.inputs[i] = widened(rw, node.inputs[i]);
    }
    if (node.op == Op::DequantizeLinear) node.attributes.set("output_dtype", ir::number_of(wide_));
    if (makes_coefficients(node.op) &&
        is_narrow(node.attributes.dtype("output_datatype", DType::kF32))) {
      node.attributes.set("output_datatype", ir::number_of(wide_));
    }
    if (role == ops::Role::kControl) return false;
    if (rounding_ == Rounding::kEveryNode && only_assembles(node)) return false;
    return round_results(rw, node);
  }

  ValueId output(Rewriter& rw, ValueId value, bool main) const {
    const bool as_declared = main && rounding_ != Rounding::kNone;
    if (!as_declared) return widened(rw, value);
    const DType declared = declared_[value];
    return is_minifloat(declared) ? rounded(rw, value, declared) : rw.as(value, declared);
  }

  const std::vector<DType>& declared() const { return declared_; }

 private:
  // An fp8 result overflows as any float does.
  static ir::Attributes cast_to(DType dtype) {
    ir::Attributes attributes{{"to", ir::number_of(dtype)}};
    if (is_minifloat(dtype)) attributes.set("saturate", 0);
    return attributes;
  }

  static ValueId rounded(Rewriter& rw, ValueId value, DType dtype) {
    return rw.module().dtype(value) == dtype ? value : rw.add(Op::Cast, {value}, cast_to(dtype));
  }

  bool is_real(DType dtype) const {
    return is_float(dtype) || (fp8_is_float_ && is_minifloat(dtype));
  }
  bool is_narrow(DType dtype) const { return is_real(dtype) && size_of(dtype) < size_of(wide_); }

  // The reference's products widen their weights as they go. FP64 copies would be twice the model.
  bool is_read_narrow(const Node& node, size_t operand) const {
    return wide_ == DType::kF64 && operand == 1 &&
           (node.op == Op::MatMul || node.op == Op::Gemm || node.op == Op::Conv ||
            node.op == Op::ConvTranspose);
  }

  ValueId widened(Rewriter& rw, ValueId value) const {
    const DType dtype = rw.module().dtype(value);
    return is_narrow(element_of(dtype)) ? rw.as(value, with_element(dtype, wide_)) : value;
  }

  bool has_one_float_type(const Module& module, const Node& node) const {
    DType seen = DType::kNone;
    for (const ValueId input : node.inputs) {
      const DType dtype = module.dtype(input);
      if (!is_real(dtype)) continue;
      if (seen != DType::kNone && seen != dtype) return false;
      seen = dtype;
    }
    return true;
  }

  bool round_results(Rewriter& rw, Node& node) const {
    const ValueIds targets = node.outputs;
    for (ValueId& output : node.outputs) {
      if (output != kAbsent && is_narrow(declared_[output]) &&
          (rounding_ >= Rounding::kEveryNode || exact_[output])) {
        output = rw.module().add({});
      }
    }
    const ValueIds results = node.outputs;
    if (results == targets) return false;
    rw.emit(std::move(node));
    for (size_t i = 0; i < targets.size(); ++i) {
      if (results[i] == targets[i]) continue;
      const DType declared = declared_[targets[i]];
      const bool held_wide = rounding_ == Rounding::kEveryNodeHeldWide;
      rw.emit({.op = Op::Cast,
               .inputs = {held_wide ? rounded(rw, results[i], declared) : results[i]},
               .outputs = {targets[i]},
               .attributes = cast_to(held_wide ? wide_ : declared)});
    }
    return true;
  }

  DType wide_;
  Rounding rounding_;
  bool fp8_is_float_;
  std::vector<bool> exact_;
  std::vector<bool> needless_;
  std::vector<DType> declared_;
};

}  // namespace

std::vector<DType> widen(Module& module, DType wide, Rounding rounding) {
  const Widener widener(module, wide, rounding);
  Rewriter::apply(
      module, [&](Rewriter& rw, Node& node) { return widener.rewrite(rw, node); },
      [&](Rewriter& rw, ValueId value, ValueId, bool main) {
        return widener.output(rw, value, main);
      });
  return widener.declared();
}

}  // namespace narrowcast
