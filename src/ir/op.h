#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

// clang-format off
/// Operators of ONNX's default domain, under their ONNX names.
#define NARROWCAST_ONNX_OPS(X)                                                                     \
  X(Abs) X(Add) X(And) X(ArgMax) X(ArgMin) X(AveragePool) X(BatchNormalization) X(Cast)            \
  X(CastLike) X(Ceil) X(Clip) X(Concat) X(Constant) X(ConstantOfShape) X(Conv) X(ConvInteger)      \
  X(ConvTranspose) X(Cos) X(CumSum) X(DequantizeLinear) X(Div) X(Dropout)                          \
  X(DynamicQuantizeLinear) X(Elu) X(Equal) X(Erf) X(Exp) X(Expand) X(Flatten) X(Floor) X(Gather)   \
  X(GatherElements) X(GatherND) X(Gelu) X(Gemm) X(GlobalAveragePool) X(GlobalMaxPool) X(Greater)   \
  X(GreaterOrEqual) X(HardSigmoid) X(HardSwish) X(Identity) X(If) X(InstanceNormalization)         \
  X(IsNaN) X(LSTM) X(LayerNormalization) X(LeakyRelu) X(Less) X(LessOrEqual) X(Log) X(LogSoftmax)  \
  X(Loop) X(MatMul) X(MatMulInteger) X(Max) X(MaxPool) X(Mean) X(Min) X(Mod) X(Mul) X(Neg) X(Not)  \
  X(Or) X(PRelu) X(Pad) X(Pow) X(QLinearConv) X(QLinearMatMul) X(QuantizeLinear)                   \
  X(RMSNormalization) X(Range) X(Reciprocal) X(ReduceL1) X(ReduceL2) X(ReduceLogSumExp)            \
  X(ReduceMax) X(ReduceMean) X(ReduceMin) X(ReduceProd) X(ReduceSum) X(ReduceSumSquare) X(Relu)    \
  X(Reshape) X(Resize) X(Round) X(Shape) X(Sigmoid) X(Sign) X(Sin) X(Size) X(Slice) X(Softmax)     \
  X(Softplus) X(Split) X(Sqrt) X(Squeeze) X(Sub) X(Sum) X(Tanh) X(Tile) X(Transpose) X(Trilu)      \
  X(Unsqueeze) X(Where) X(Xor)

/// Operators that only expansions and back ends create.
#define NARROWCAST_INTERNAL_OPS(X)                                                                 \
  X(Maximum) X(Minimum) X(FusedActivation) X(FusedAttention) X(FusedChain) X(FusedNorm)            \
  X(FusedProduct)
// clang-format on

namespace narrowcast::ir {

enum class Op : uint8_t {
#define NARROWCAST_ENUMERATOR(name) name,
  NARROWCAST_ONNX_OPS(NARROWCAST_ENUMERATOR) NARROWCAST_INTERNAL_OPS(NARROWCAST_ENUMERATOR)
#undef NARROWCAST_ENUMERATOR
};

std::string_view name_of(Op op);
std::optional<Op> find_onnx_op(std::string_view name);
bool is_onnx(Op op);

}  // namespace narrowcast::ir
