#include "targets/onnx/recipes.h"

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

constexpr Row kRecipes[] = {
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
    {kToInt8 | kToFp8 | to(Format::kInt4) | kForSize, Nodes::kWithWeights,
     with_gptq({.weights = kInt8Weights})},
    {kForSpeed | kForSize, Nodes::kWithWeights, {.weights = kFp16}},
};

}  // namespace

std::vector<RecipeRow> onnx_recipes(const Request& request) {
  const bool for_size = request.to == Format::kAuto && request.goal == Goal::kSize;
  std::vector<RecipeRow> rows;
  for (const Row& row : kRecipes) {
    if ((row.requests & (for_size ? kForSize : to(request.to))) != 0) {
      rows.push_back({row.nodes, row.recipe});
    }
  }
  return rows;
}

}  // namespace narrowcast::targets
