#pragma once

#include "formats/quantization.h"
#include "search/target.h"
#include "search/weight_store.h"

namespace narrowcast::search {

/// Works out the numbers with which a node is quantised in a form: ranges, factors and codes.
class Fitter {
 public:
  Fitter(const Module& module, const analysis::Calibration& calibration, ProductInputsSource inputs,
         WeightStore& store, ThreadPool& pool)
      : module_(module),
        calibration_(calibration),
        inputs_(std::move(inputs)),
        store_(store),
        pool_(pool) {}

  Quantization whole_range(ValueId value) const;
  /// The uint8 map of a product's input, after any smoothing.
  Quantization input_map(const Node& product, const Form& form);

  /// What each channel of a product's input is divided by; none unless the form is smoothed.
  std::span<const float> smoothing(const Node& product, const Form& form);

  /// Operand `index`, whose output channels run along `axis`.
  const repairs::RoundedWeights& weights(const Node& node, size_t index, int64_t axis,
                                         const Form& form);

  /// A convolution's bias, which is empty if it has none. If the form is fitted, it makes up for
  /// the mean error of the rounded weights (bias correction).
  const std::vector<float>& bias(const Node& conv, const Form& form);

 private:
  Tensor smoothed_rows(const Node& node, size_t index, int64_t axis, const Form& form);
  Tensor smoothed_gram(const analysis::ProductInput& input, std::span<const float> factors) const;

  const Module& module_;
  const analysis::Calibration& calibration_;
  ProductInputsSource inputs_;
  WeightStore& store_;
  ThreadPool& pool_;
  std::map<const analysis::ProductInput*, std::vector<float>> factors_;
  std::map<const analysis::ProductInput*, Quantization> clipped_;
  std::map<std::pair<ValueId, Form>, std::vector<float>> biases_;
};

}  // namespace narrowcast::search
