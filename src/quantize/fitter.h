#pragma once

#include "analysis/attention_products.h"
#include "analysis/fading_values.h"
#include "analysis/product_inputs.h"
#include "formats/codec.h"
#include "quantize/input_transform.h"
#include "quantize/range_rules.h"
#include "quantize/shared_weights.h"
#include "quantize/weight_store.h"

namespace narrowcast::quantize {

/// Runs the samples again, the first time that a transform needs to know more than ranges.
using ProductInputsSource = std::function<const analysis::ProductInputs&()>;

/// Works out the numbers that a recipe needs for a node: ranges, smoothing factors and codes.
class Fitter {
 public:
  Fitter(const ir::Module& module, const analysis::Calibration& calibration,
         ProductInputsSource inputs, ThreadPool& pool)
      : module_(module),
        calibration_(calibration),
        shared_(module, calibration),
        fading_(analysis::find_fading_values(module)),
        rules_(module),
        attention_(analysis::find_attention_products(module)),
        inputs_(std::move(inputs)),
        pool_(pool) {}

  WeightStore& store() { return store_; }
  const SharedWeights& shared() const { return shared_; }
  bool is(const ir::Node& node, analysis::AttentionProduct kind) const {
    const auto found = attention_.find(node.output());
    return found != attention_.end() && found->second == kind;
  }

  /// A static map. Unless it `clips`, it covers all that the samples made of `value`, with
  /// headroom.
  Quantization map_of(ir::ValueId value, const Encoding& encoding, bool clips);
  /// The static map of a product's input, after any smoothing or clipping.
  Quantization input_map(const ir::Node& product, const Recipe& recipe);
  /// All products that read one input, or the same weights, have the same.
  const InputTransform& transform(const ir::Node& product, const Recipe& recipe);
  /// What makes up for the offsets of that transform, if it has any.
  const std::vector<float>& centring_bias(const ir::Node& product, const Recipe& recipe);

  const RoundedWeights& weights(const ir::Node& node, const WeightOperand& operand,
                                const Recipe& recipe);
  /// A convolution's or a Gemm's bias after any correction, which is empty if it has none.
  const std::vector<float>& bias(const ir::Node& conv, const Recipe& recipe);

 private:
  using Readers = std::span<const ir::Node* const>;
  struct Fitted {
    InputTransform transform;
    /// If it is fitted to the samples: one of the products that have it, by which their weights'
    /// copy is known.
    ir::ValueId leader = ir::kAbsent;
  };

  Quantization calibrated_map(ir::ValueId value, const Encoding& encoding) const;
  const Fitted& fitted_transform(const ir::Node& product, const Recipe& recipe);
  std::vector<const analysis::ProductInput*> inputs_tied_to(const analysis::ProductInput& input);
  std::vector<float> least_scales(Readers readers, const Recipe& recipe);
  void add_grams(Readers readers, const InputTransform& transform, RoundingAids& aids);
  RoundedWeights round(const ir::Node& node, const WeightOperand& operand, const Recipe& recipe,
                       Readers readers);
  Tensor transformed_rows(const ir::Node& node, const WeightOperand& operand, const Recipe& recipe);

  const ir::Module& module_;
  const analysis::Calibration& calibration_;
  SharedWeights shared_;
  std::vector<bool> fading_;
  RangeRules rules_;
  analysis::AttentionProducts attention_;
  ProductInputsSource inputs_;
  ThreadPool& pool_;
  WeightStore store_;
  std::map<std::pair<const analysis::ProductInput*, Transforms>, Fitted> transforms_;
  /// Those that only rotate, by the number of channels and the longest block.
  std::map<std::pair<int64_t, int64_t>, Fitted> rotations_;
  std::map<std::pair<ir::ValueId, Transforms>, std::vector<float>> centring_biases_;
  std::map<std::pair<ir::ValueId, Encoding>, Quantization> clipped_;
  std::map<std::pair<ir::ValueId, Recipe>, std::vector<float>> biases_;
};

}  // namespace narrowcast::quantize
