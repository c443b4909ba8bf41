#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

// clang-format off
/// Operators of ONNX's default domain, under their ONNX names.
#define NARROWCAST_ONNX_OPS(X)                                                                     \
  X(Abs) X(Acos) X(Acosh) X(Add) X(AffineGrid) X(And) X(ArgMax) X(ArgMin) X(Asin) X(Asinh) X(Atan) \
  X(Atanh) X(Attention) X(AveragePool) X(BatchNormalization) X(Bernoulli) X(BitCast) X(BitShift)   \
  X(BitwiseAnd) X(BitwiseNot) X(BitwiseOr) X(BitwiseXor) X(BlackmanWindow) X(Cast) X(CastLike)     \
  X(CausalConvWithState) X(Ceil) X(Celu) X(CenterCropPad) X(Clip) X(Col2Im) X(Compress) X(Concat)  \
  X(ConcatFromSequence) X(Constant) X(ConstantOfShape) X(Conv) X(ConvInteger) X(ConvTranspose)     \
  X(Cos) X(Cosh) X(CumProd) X(CumSum) X(DFT) X(DeformConv) X(DepthToSpace) X(DequantizeLinear)     \
  X(DequantizePacked) X(Det) X(Div) X(Dropout) X(DynamicQuantizeLinear) X(Einsum) X(Elu) X(Equal)  \
  X(Erf) X(Exp) X(Expand) X(Expm1) X(EyeLike) X(Flatten) X(Floor) X(GRU) X(Gather)                 \
  X(GatherElements) X(GatherND) X(GeGLU) X(Gelu) X(Gemm) X(GlobalAveragePool) X(GlobalLpPool)      \
  X(GlobalMaxPool) X(Greater) X(GreaterOrEqual) X(GridSample) X(GroupNormalization)                \
  X(GroupedMatMul) X(HammingWindow) X(HannWindow) X(HardSigmoid) X(HardSwish) X(Hardmax)           \
  X(Identity) X(If) X(InstanceNormalization) X(IsInf) X(IsNaN) X(LRN) X(LSTM)                      \
  X(LayerNormalization) X(LeakyRelu) X(Less) X(LessOrEqual) X(LinearAttention) X(Log) X(Log1p)     \
  X(LogCumSumExp) X(LogSoftmax) X(Loop) X(LpNormalization) X(LpPool) X(MatMul) X(MatMulInteger)    \
  X(Max) X(MaxPool) X(MaxRoiPool) X(MaxUnpool) X(Mean) X(MeanVarianceNormalization)                \
  X(MelWeightMatrix) X(Min) X(Mish) X(Mod) X(Mul) X(Multinomial) X(Neg)                            \
  X(NegativeLogLikelihoodLoss) X(NonMaxSuppression) X(NonZero) X(Not) X(OneHot) X(Optional)        \
  X(OptionalGetElement) X(OptionalHasElement) X(Or) X(PRelu) X(Pack) X(Pad) X(Pow) X(QLinearConv)  \
  X(QLinearMatMul) X(QuantizeLinear) X(RMSNormalization) X(RNN) X(RandomNormal)                    \
  X(RandomNormalLike) X(RandomUniform) X(RandomUniformLike) X(Range) X(Reciprocal) X(ReduceL1)     \
  X(ReduceL2) X(ReduceLogSum) X(ReduceLogSumExp) X(ReduceMax) X(ReduceMean) X(ReduceMin)           \
  X(ReduceProd) X(ReduceSum) X(ReduceSumSquare) X(Relu) X(Reshape) X(Resize) X(ReverseSequence)    \
  X(RoiAlign) X(RotaryEmbedding) X(Round) X(STFT) X(Scan) X(Scatter) X(ScatterElements)            \
  X(ScatterND) X(Selu) X(SequenceAt) X(SequenceConstruct) X(SequenceEmpty) X(SequenceErase)        \
  X(SequenceInsert) X(SequenceLength) X(SequenceMap) X(Shape) X(Shrink) X(Sigmoid) X(Sign) X(Sin)  \
  X(Sinh) X(Size) X(Slice) X(Softmax) X(SoftmaxCrossEntropyLoss) X(Softplus) X(Softsign)           \
  X(SpaceToDepth) X(Split) X(SplitToSequence) X(Sqrt) X(Squeeze) X(Sub) X(Sum) X(SwiGLU) X(Swish)  \
  X(Tan) X(Tanh) X(TensorScatter) X(ThresholdedRelu) X(Tile) X(TopK) X(Transpose) X(Trilu)         \
  X(Unique) X(Unpack) X(Unsqueeze) X(Upsample) X(Where) X(Xor)

/// ONNX Runtime's own operators. Their enumerators start with "Ms", as some names are ONNX's too.
#define NARROWCAST_MICROSOFT_OPS(X)                                                                \
  X(Attention) X(BiasGelu) X(CausalConvWithState) X(DequantizeLinear) X(DynamicQuantizeLSTM)       \
  X(DynamicQuantizeMatMul) X(EmbedLayerNormalization) X(ExpandDims) X(FastGelu) X(FusedConv)       \
  X(FusedGemm) X(FusedMatMul) X(GatherBlockQuantized) X(GatherND) X(Gelu) X(GridSample)            \
  X(GroupQueryAttention) X(LinearAttention) X(MatMulBnb4) X(MatMulIntegerToFloat) X(MatMulNBits)   \
  X(MultiHeadAttention) X(NhwcMaxPool) X(QAttention) X(QEmbedLayerNormalization) X(QGemm)          \
  X(QLinearAdd) X(QLinearAveragePool) X(QLinearConcat) X(QLinearConv) X(QLinearGlobalAveragePool)  \
  X(QLinearLeakyRelu) X(QLinearMul) X(QLinearReduceMean) X(QLinearSigmoid) X(QLinearSoftmax)       \
  X(QLinearWhere) X(QuantizeLinear) X(QuickGelu) X(Range) X(RotaryEmbedding)                       \
  X(SimplifiedLayerNormalization) X(SkipLayerNormalization) X(SkipSimplifiedLayerNormalization)    \
  X(TransposeMatMul) X(Trilu)

/// Operators of ai.onnx.ml. Their enumerators start with "Ml".
#define NARROWCAST_ML_OPS(X)                                                                       \
  X(ArrayFeatureExtractor) X(Binarizer) X(FeatureVectorizer) X(Imputer) X(LabelEncoder)            \
  X(LinearClassifier) X(LinearRegressor) X(Normalizer) X(OneHotEncoder) X(Scaler)

/// Experimental operators that ONNX has withdrawn. Their enumerators start with "Old".
#define NARROWCAST_EXPERIMENTAL_OPS(X)                                                             \
  X(Affine) X(Crop) X(DynamicSlice) X(ImageScaler) X(MeanVarianceNormalization)                    \
  X(ParametricSoftplus) X(Scale) X(ScaledTanh)

/// The operators of TOSA 1.0, in the order in which its files number them. Their enumerators start
/// with "Tosa".
#define NARROWCAST_TOSA_OPS(X)                                                                     \
  X(ARGMAX) X(AVG_POOL2D) X(CONV2D) X(CONV3D) X(DEPTHWISE_CONV2D) X(FFT2D) X(MATMUL) X(MAX_POOL2D) \
  X(RFFT2D) X(TRANSPOSE_CONV2D) X(CLAMP) X(ERF) X(SIGMOID) X(TANH) X(ADD)                          \
  X(ARITHMETIC_RIGHT_SHIFT) X(BITWISE_AND) X(BITWISE_OR) X(BITWISE_XOR) X(INTDIV) X(LOGICAL_AND)   \
  X(LOGICAL_LEFT_SHIFT) X(LOGICAL_RIGHT_SHIFT) X(LOGICAL_OR) X(LOGICAL_XOR) X(MAXIMUM) X(MINIMUM)  \
  X(MUL) X(POW) X(SUB) X(TABLE) X(ABS) X(BITWISE_NOT) X(CEIL) X(CLZ) X(COS) X(EXP) X(FLOOR) X(LOG) \
  X(LOGICAL_NOT) X(NEGATE) X(RECIPROCAL) X(RSQRT) X(SIN) X(SELECT) X(EQUAL) X(GREATER)             \
  X(GREATER_EQUAL) X(REDUCE_ALL) X(REDUCE_ANY) X(REDUCE_MAX) X(REDUCE_MIN) X(REDUCE_PRODUCT)       \
  X(REDUCE_SUM) X(CONCAT) X(PAD) X(RESHAPE) X(REVERSE) X(SLICE) X(TILE) X(TRANSPOSE) X(GATHER)     \
  X(SCATTER) X(RESIZE) X(CAST) X(RESCALE) X(CONST) X(IDENTITY) X(CUSTOM) X(COND_IF) X(WHILE_LOOP)  \
  X(VARIABLE) X(VARIABLE_WRITE) X(VARIABLE_READ) X(CONST_SHAPE)

/// Operators that the graph builder offers beyond ONNX's.
#define NARROWCAST_BUILDER_OPS(X)                                                                  \
  X(PackedLSTM)

/// Operators that only expansions, passes and back ends create.
#define NARROWCAST_INTERNAL_OPS(X)                                                                 \
  X(Dequantize) X(FusedActivation) X(FusedAttention) X(FusedBags) X(FusedChain) X(FusedMoments)    \
  X(FusedNorm) X(FusedProduct) X(FusedRecurrence) X(FusedReduction) X(FusedRescale) X(Maximum)     \
  X(Minimum) X(Quantize) X(Recurrence) X(Require) X(Rotate)
// clang-format on

namespace narrowcast::ir {

enum class Op : uint16_t {
// clang-format off
#define NARROWCAST_ENUMERATOR(name) name,
#define NARROWCAST_MS_ENUMERATOR(name) Ms##name,
#define NARROWCAST_ML_ENUMERATOR(name) Ml##name,
#define NARROWCAST_OLD_ENUMERATOR(name) Old##name,
#define NARROWCAST_TOSA_ENUMERATOR(name) Tosa##name,
  NARROWCAST_ONNX_OPS(NARROWCAST_ENUMERATOR)
  NARROWCAST_MICROSOFT_OPS(NARROWCAST_MS_ENUMERATOR)
  NARROWCAST_ML_OPS(NARROWCAST_ML_ENUMERATOR)
  NARROWCAST_EXPERIMENTAL_OPS(NARROWCAST_OLD_ENUMERATOR)
  NARROWCAST_TOSA_OPS(NARROWCAST_TOSA_ENUMERATOR)
  NARROWCAST_BUILDER_OPS(NARROWCAST_ENUMERATOR)
  NARROWCAST_INTERNAL_OPS(NARROWCAST_ENUMERATOR)
#undef NARROWCAST_TOSA_ENUMERATOR
#undef NARROWCAST_OLD_ENUMERATOR
#undef NARROWCAST_ML_ENUMERATOR
#undef NARROWCAST_MS_ENUMERATOR
#undef NARROWCAST_ENUMERATOR
  // clang-format on
};

/// Who defines an operator. A file that narrowcast writes holds only those of kOnnx.
enum class Domain : uint8_t { kOnnx, kMicrosoft, kMl, kExperimental, kTosa, kBuilder, kInternal };

/// The number of operators. Op's values run from zero to op_count() - 1.
size_t op_count();

/// Its name within its domain.
std::string_view name_of(Op op);
Domain domain_of(Op op);
std::optional<Op> find_op(Domain domain, std::string_view name);
inline bool is_onnx(Op op) { return domain_of(op) == Domain::kOnnx; }
/// True for an operator that an ONNX file may name, in whichever domain.
inline bool is_read_from_onnx(Op op) { return domain_of(op) <= Domain::kExperimental; }

}  // namespace narrowcast::ir
