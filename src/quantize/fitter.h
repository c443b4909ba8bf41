#pragma once

#include "analysis/product_inputs.h"
#include "formats/codec.h"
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
        inputs_(std::move(inputs)),
        pool_(pool) {}

  WeightStore& store() { return store_; }
  const SharedWeights& shared() const { return shared_; }

  /// The static map that covers all that the samples made of `value`, with some headroom.
  Quantization calibrated_map(ir::ValueId value, const Encoding& encoding) const;
  /// The static map of a product's input, after any smoothing or clipping.
  Quantization input_map(const ir::Node& product, const Recipe& recipe);
  /// What each channel of a product's input is divided by; none without smoothing.
  std::span<const float> smoothing(const ir::Node& product, const Recipe& recipe);

  const RoundedWeights& weights(const ir::Node& node, const WeightOperand& operand,
                                const Recipe& recipe);
  /// A convolution's bias after any correction, which is empty if it has none.
  const std::vector<float>& bias(const ir::Node& conv, const Recipe& recipe);

 private:
  using Readers = std::span<const ir::Node* const>;
  struct Smoothing {
    std::vector<float> factors;
    /// One of the products that have these factors, by which their weights' copy is known.
    ir::ValueId leader = ir::kAbsent;
  };

  const Smoothing& smoothing_of(const ir::Node& product, const Recipe& recipe);
  std::vector<const analysis::ProductInput*> inputs_tied_to(const analysis::ProductInput& input);
  std::vector<float> least_scales(Readers readers, const Recipe& recipe);
  void add_grams(Readers readers, std::span<const float> factors, RoundingAids& aids);
  Tensor smoothed_rows(const ir::Node& node, const WeightOperand& operand, const Recipe& recipe);

  const ir::Module& module_;
  const analysis::Calibration& calibration_;
  SharedWeights shared_;
  ProductInputsSource inputs_;
  ThreadPool& pool_;
  WeightStore store_;
  std::map<const analysis::ProductInput*, Smoothing> smoothings_;
  std::map<std::pair<const analysis::ProductInput*, Encoding>, Quantization> clipped_;
  std::map<std::pair<ir::ValueId, Recipe>, std::vector<float>> biases_;
};

}  // namespace narrowcast::quantize
