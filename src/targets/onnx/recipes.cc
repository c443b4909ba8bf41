#include "targets/onnx/recipes.h"

#include <fmt/ranges.h>

#include "base/errors.h"

namespace narrowcast::targets {
namespace {

using quantize::Recipe;
using quantize::Transforms;

// The requests that a row serves, as bits.
constexpr unsigned to(Format format) { return 1U << static_cast<unsigned>(format); }
constexpr unsigned kForSpeed = to(Format::kAuto);
constexpr unsigned kForSize = 1U << std::size(kFormats);
constexpr unsigned kToInt8 = to(Format::kInt8) | kForSpeed;
constexpr unsigned kToFp8 = to(Format::kFp8);

constexpr Encoding kFp16 = half_floats(DType::kF16);
constexpr Encoding kBf16 = half_floats(DType::kBF16);
constexpr Encoding kFp8{DType::kF8, 8, Granularity::kTensor};
constexpr Encoding kFp8Weights = per_channel(DType::kF8, 8);
constexpr Encoding kInt8Weights = per_channel(DType::kI8, 8);
// On x86 without VNNI, ONNX Runtime adds pairs of uint8 x int8 products in 16 bits, which saturate.
// Seven bits cannot, and for uint8 weights it takes another kernel.
constexpr Encoding kInt7Weights = per_channel(DType::kI8, 7);
constexpr Encoding kUint8Weights = per_channel(DType::kU8, 8);

constexpr Transforms kCorrected{.bias_correction = true};
constexpr Transforms kSmoothed{.smoothing = true, .bias_correction = true};

constexpr Transforms kRotated{.rotation = true};
constexpr Transforms kFitted{.smoothing = true, .centring = true, .rotation = true};

constexpr Recipe with_gptq(Recipe recipe) {
  recipe.rounding = quantize::WeightRounding::kGptq;
  return recipe;
}

struct Row {
  unsigned requests;
  Nodes nodes;
  Recipe recipe;
};

// These are right in any engine that loads them.
constexpr Row kPortable[] = {
    {to(Format::kFp16), Nodes::kAll, {kFp16, kFp16, kFp16}},
    {to(Format::kFp16), Nodes::kAll, {.weights = kFp16}},
    {to(Format::kBf16), Nodes::kAll, {kBf16, kBf16, kBf16}},
    {to(Format::kBf16), Nodes::kAll, {.weights = kBf16}},

    {kToInt8, Nodes::kImageConvolutions, {kUint8Images, kInt7Weights}},
    {kToInt8, Nodes::kImageConvolutions, {kUint8Images, kInt7Weights, {}, kCorrected}},
    {kToInt8, Nodes::kImageConvolutions, {kUint8Images, kInt7Weights, {}, kSmoothed}},
    {kToInt8, Nodes::kImageConvolutions, {kUint8Images, kUint8Weights, {}, kCorrected}},
    {kToInt8, Nodes::kImageConvolutions, {kUint8Images, kUint8Weights, {}, kSmoothed}},
    {kToInt8, Nodes::kSequenceConvolutions, {kUint8Rows, kInt7Weights}},
    {kToInt8, Nodes::kSequenceConvolutions, {kUint8Rows, kInt7Weights, {}, kSmoothed}},
    {kToInt8, Nodes::kSequenceConvolutions, {kUint8Rows, kUint8Weights, {}, kSmoothed}},
    {kToInt8, Nodes::kMatrixProducts, {kUint8Rows, kInt7Weights}},
    {kToInt8, Nodes::kMatrixProducts, {kUint8Rows, kInt7Weights, {}, kRotated}},
    {kToInt8, Nodes::kMatrixProducts, with_gptq({kUint8Rows, kInt7Weights, {}, kFitted})},
    {kToInt8, Nodes::kMatrixProducts, with_gptq({kUint8Rows, kUint8Weights, {}, kFitted})},
    // Rows with no tail, as after a tanh, are best left unrotated. `auto` has int16 for these.
    {to(Format::kInt8), Nodes::kMatrixProducts,
     with_gptq({kUint8Rows, kUint8Weights, {}, {.smoothing = true}})},
    {to(Format::kInt8), Nodes::kMatrixProducts, with_gptq({kUint8Rows, kUint8Weights})},

    {to(Format::kInt16) | kForSpeed, Nodes::kProducts, {kInt16Rows, kInt16Weights}},
    {to(Format::kInt16), Nodes::kWithWeights, {.weights = kInt16Weights}},

    {kToFp8, Nodes::kConvolutions, {kFp8, kFp8Weights}},
    {kToFp8, Nodes::kMatrixProducts, with_gptq({kFp8, kFp8Weights})},

    {to(Format::kInt4) | kForSpeed | kForSize, Nodes::kWithWeights,
     with_gptq({.weights = per_block(DType::kI4, 4, 32)})},
    {kToFp8, Nodes::kWithWeights, with_gptq({.weights = kFp8Weights})},
    // With VNNI, OpenVINO would round the activations of weights that have no zero point.
    {kToInt8 | kToFp8 | to(Format::kInt4) | kForSize, Nodes::kWithWeights,
     with_gptq({.weights = kUint8Weights})},
    {kForSpeed | kForSize, Nodes::kWithWeights, {.weights = kFp16}},
};

constexpr Transforms kClipped{.clipping = true, .bias_correction = true};
constexpr Transforms kClippedAndSmoothed{
    .smoothing = true, .clipping = true, .bias_correction = true};
constexpr Transforms kShortFitted{
    .smoothing = true, .centring = true, .rotation = true, .longest_rotation = 32};

constexpr Encoding kPairedWeights{
    .dtype = DType::kI8, .bits = 8, .per = Granularity::kChannel, .has_light_pairs = true};

// For ONNX Runtime and OpenVINO on a CPU. Both have fast convolutions only for fixed ranges.
constexpr Row kForCpuEngines[] = {
    {kToInt8, Nodes::kConvolutions, with_gptq({kStaticUint8, kPairedWeights, {}, kClipped})},
    {kToInt8, Nodes::kConvolutions,
     with_gptq({kStaticUint8, kPairedWeights, {}, kClippedAndSmoothed})},
    {kToInt8, Nodes::kNormalizedLinearLayers, {kStaticUint8, kPairedWeights}},
    {kToInt8, Nodes::kNormalizedLinearLayers,
     with_gptq({kStaticUint8, kPairedWeights, {}, {.smoothing = true}})},
    {kToInt8, Nodes::kNormalizedLinearLayers,
     with_gptq({kStaticUint8, kPairedWeights, {}, kShortFitted})},
    {kToInt8, Nodes::kLinearLayers, {kUint8Rows, kPairedWeights}},
    {kToInt8, Nodes::kLinearLayers,
     with_gptq({kUint8Rows, kPairedWeights, {}, {.smoothing = true}})},
    {kToInt8, Nodes::kLinearLayers, with_gptq({kUint8Rows, kPairedWeights, {}, kShortFitted})},
    {to(Format::kInt4) | kForSpeed | kForSize, Nodes::kLinearLayers,
     with_gptq({.weights = per_block(DType::kI4, 4, 32)})},
    {kToInt8 | to(Format::kInt4) | kForSize, Nodes::kWithWeights,
     with_gptq({.weights = kInt8Weights})},
    {kForSpeed | kForSize, Nodes::kWithWeights, {.weights = kFp16}},
    // ONNX Runtime has no bf16 arithmetic, and OpenVINO chooses its own.
    {to(Format::kBf16), Nodes::kAll, {.weights = kBf16}},
};

constexpr Encoding with_positive_scales(Encoding encoding) {
  encoding.has_positive_scales = true;
  return encoding;
}

constexpr Encoding kStaticInt8{DType::kI8, 8, Granularity::kTensor};

constexpr Row kForTensorRt[] = {
    {kToInt8, Nodes::kConvolutions, with_gptq({kStaticInt8, kInt8Weights, {}, kClipped})},
    {kToInt8, Nodes::kConvolutions,
     with_gptq({kStaticInt8, kInt8Weights, {}, kClippedAndSmoothed})},
    {kToInt8, Nodes::kLinearLayers, {kStaticInt8, kInt8Weights}},
    {kToInt8, Nodes::kLinearLayers,
     with_gptq({kStaticInt8, kInt8Weights, {}, {.smoothing = true}})},
    {kToFp8, Nodes::kConvolutions, {kFp8, kFp8Weights}},
    {kToFp8, Nodes::kLinearLayers, with_gptq({kFp8, kFp8Weights})},
    {to(Format::kInt4) | kForSize, Nodes::kLinearLayers,
     with_gptq({.weights = with_positive_scales(per_block(DType::kI4, 4, 64))})},
    {to(Format::kInt8) | to(Format::kInt4) | kForSize, Nodes::kWithWeights,
     with_gptq({.weights = kInt8Weights})},
    {to(Format::kFp16) | kForSpeed, Nodes::kAll, {kFp16, kFp16, kFp16}},
    {to(Format::kFp16) | kForSpeed, Nodes::kAll, {.weights = kFp16}},
    {kForSize, Nodes::kWithWeights, {.weights = kFp16}},
    {to(Format::kBf16), Nodes::kAll, {kBf16, kBf16, kBf16}},
    {to(Format::kBf16), Nodes::kAll, {.weights = kBf16}},
};

constexpr Encoding kStaticUint16{DType::kU16, 16, Granularity::kTensor, 0, false};
constexpr Encoding kInt4Weights = with_positive_scales(per_channel(DType::kI4, 4));
constexpr unsigned kToQnnInt8 = kToInt8 | kForSize;
constexpr unsigned kToQnnInt16 = kToQnnInt8 | to(Format::kInt16) | to(Format::kInt4);

// Its NPU has no product of floats by codes, so what 8-bit activations spoil gets 16-bit ones.
constexpr Row kForQnn[] = {
    {to(Format::kInt4), Nodes::kConvolutions, with_gptq({kStaticUint16, kInt4Weights})},
    {to(Format::kInt4), Nodes::kLinearLayers, with_gptq({kStaticUint16, kInt4Weights})},
    {kToQnnInt8, Nodes::kConvolutions, with_gptq({kStaticUint8, kInt8Weights, {}, kClipped})},
    {kToQnnInt8, Nodes::kLinearLayers, {kStaticUint8, kInt8Weights}},
    {kToQnnInt8, Nodes::kLinearLayers,
     with_gptq({kStaticUint8, kInt8Weights, {}, {.smoothing = true}})},
    {kToQnnInt16, Nodes::kConvolutions, {kStaticUint16, kInt8Weights}},
    {kToQnnInt16, Nodes::kConvolutions, with_gptq({kStaticUint16, kInt8Weights, {}, kCorrected})},
    {kToQnnInt16, Nodes::kLinearLayers, with_gptq({kStaticUint16, kInt8Weights})},
    {to(Format::kFp16), Nodes::kAll, {kFp16, kFp16, kFp16}},
};

struct Table {
  std::span<const Row> rows;
  /// Whether it takes the portable rows for a format that it has none for.
  bool loads_portable = false;
};

// In the order of TargetId's enumerators.
constexpr Table kTables[] = {
    {kPortable}, {kForCpuEngines, true}, {kForCpuEngines, true}, {kForTensorRt}, {kForQnn}};
static_assert(std::ssize(kTables) == std::ranges::count(kTargets, false, &TargetInfo::is_integer));

std::vector<RecipeRow> rows_for(const Table& table, unsigned request) {
  std::vector<RecipeRow> rows;
  for (const Row& row : table.rows) {
    if ((row.requests & request) != 0) rows.push_back({row.nodes, row.recipe});
  }
  return rows.empty() && table.loads_portable ? rows_for({kPortable}, request) : rows;
}

}  // namespace

std::vector<RecipeRow> onnx_recipes(const Request& request) {
  const Table& table = kTables[static_cast<size_t>(request.target)];
  const bool for_size = request.to == Format::kAuto && request.goal == Goal::kSize;
  std::vector<RecipeRow> rows = rows_for(table, for_size ? kForSize : to(request.to));
  if (!rows.empty()) return rows;
  std::vector<std::string_view> offered;
  for (const FormatInfo& format : kFormats) {
    if (!rows_for(table, 1U << (&format - kFormats)).empty()) offered.push_back(format.name);
  }
  fail("{} has no {}; expected one of {}", info_of(request.target).title, name_of(request.to),
       fmt::join(offered, ", "));
}

}  // namespace narrowcast::targets
