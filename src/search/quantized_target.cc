#include "formats/elements.h"
#include "ops/registry.h"
#include "passes/passes.h"
#include "rewrite/index_arithmetic.h"
#include "search/quantized_writer.h"

namespace narrowcast::search {
namespace {

constexpr bool kFitted = true;
constexpr bool kSmoothed = true;

// Convolutions come in long runs, which static ranges let a runtime keep in int8 throughout.
constexpr Form kStaticForms[] = {
    {Activations::kStatic, Storage::kInt7},
    {Activations::kStatic, Storage::kInt7, kFitted},
    {Activations::kStatic, Storage::kUint8, kFitted},
    {Activations::kPerCall, Storage::kUint8, kFitted, kSmoothed},
};

// Above this spread of an input's peaks, no fixed range is both safe and fine.
constexpr double kSteadySpread = 1.8;

// For the other convolutions, and for matrix products, whose inputs are cheap to measure.
constexpr Form kPerCallForms[] = {
    {Activations::kPerCall, Storage::kInt7},
    {Activations::kPerCall, Storage::kInt7, kFitted, kSmoothed},
    {Activations::kPerCall, Storage::kUint8, kFitted, kSmoothed},
};

class QuantizedTarget final : public Target {
 public:
  QuantizedTarget(Format format, const Module& module, const analysis::Calibration& calibration,
                  ProductInputsSource inputs, ThreadPool& pool)
      : format_(format),
        module_(module),
        calibration_(calibration),
        fitter_(module, calibration, std::move(inputs), store_, pool),
        index_arithmetic_(find_index_arithmetic(module)),
        feeds_conv_(module.values.size()) {
    std::vector<ValueId> clamped(module.values.size(), kAbsent);
    ir::for_each_node(module.graph, [&](const Node& node) {
      if (node.op == Op::Relu || node.op == Op::Clip) clamped[node.output()] = node.inputs[0];
      if (node.op != Op::Conv) return;
      for (ValueId x = node.inputs[0]; x != kAbsent; x = clamped[x]) feeds_conv_[x] = true;
    });
  }

  std::optional<Options> survey(const Node& node) const override {
    const ValueId result = analysis::key_of(node);
    const auto operands = weight_operands(module_, node);
    const bool is_product = ops::definition(node.op).role == ops::Role::kProduct;
    if (!is_float(module_.dtype(result)) || (!is_product && operands.empty())) return std::nullopt;
    Options options;
    bool finite = true;
    for (const auto& [index, axis] : operands) {
      options.weights.push_back(node.inputs[index]);
      finite &= calibration_[node.inputs[index]].all_finite;
    }
    if (!calibration_[result].reached) {
      options.obstacle = kUnreached;
    } else if (index_arithmetic_[result]) {
      options.obstacle = kComputesIndex;
    } else if (operands.empty()) {
      options.obstacle = "it has no fp32 weights";
    } else if (!finite) {
      options.obstacle = "its table holds NaN or infinity";
    } else {
      if (is_product && format_ != Format::kInt4) add_product_forms(node, options);
      add_weight_forms(node, operands, options);
      if (!options.forms.empty()) options.careless = options.forms[0];
    }
    return options;
  }

  Module apply(const Forms& forms) override {
    Module module = module_;
    store_.start();
    Rewriter::apply(module, [&](Rewriter& rw, Node& node) {
      QuantizedWriter writer(rw, fitter_, store_);
      if (joins_static_convs(node, forms)) {
        for (ValueId& input : node.inputs)
          input = writer.through_codes(input, fitter_.whole_range(input));
      }
      return writer.write(node, form_for(forms, node));
    });
    passes::eliminate_dead_code(module);
    return module;
  }

 private:
  void add_product_forms(const Node& node, Options& options) const {
    const bool is_conv = node.op == Op::Conv;
    const bool unscaled =
        node.attributes.real("alpha", 1) == 1 && node.attributes.real("beta", 1) == 1;
    if (!is_conv && !(analysis::multiplies_by_matrix(module_, node) && unscaled)) {
      options.obstacle = "it has no form with 8-bit operands";
    } else if (!calibration_[node.inputs[0]].all_finite) {
      options.obstacle = "a sample puts NaN or infinity in its input";
    } else if (format_ == Format::kFp8) {
      options.forms.push_back({Activations::kFp8, Storage::kFp8});
      if (!is_conv) options.forms.push_back({Activations::kFp8, Storage::kFp8, kFitted});
    } else if (is_conv && calibration_[node.inputs[0]].peak_spread() <= kSteadySpread) {
      options.forms.assign(std::begin(kStaticForms), std::end(kStaticForms));
    } else {
      options.forms.assign(std::begin(kPerCallForms), std::end(kPerCallForms));
    }
  }

  void add_weight_forms(const Node& node, std::span<const std::pair<size_t, int64_t>> operands,
                        Options& options) const {
    int64_t shortest_row = INT64_MAX;
    bool in_blocks = node.op != Op::Gather;  // ONNX cannot gather from 4-bit tables.
    bool fits_fp16 = true;
    for (const auto& [index, axis] : operands) {
      const Tensor& weights = *module_.constant(node.inputs[index]);
      shortest_row = std::min(shortest_row, weights.size() / weights.shape()[axis]);
      in_blocks &= weights.size() / weights.shape()[axis] % kInt4Block == 0;
      fits_fp16 &= calibration_[node.inputs[index]].peak() <= limits_of(DType::kF16).highest;
    }
    const bool can_fit =
        analysis::multiplies_by_matrix(module_, node) && calibration_[node.inputs[0]].all_finite;
    const auto add = [&](Storage storage) {
      if (options.forms.empty() || !can_fit) options.forms.push_back({.weights = storage});
      if (can_fit) options.forms.push_back({.weights = storage, .fitted = true});
    };
    if (in_blocks && (format_ == Format::kInt4 || format_ == Format::kAuto)) add(Storage::kInt4);
    if (shortest_row > 1) {  // A scale for each weight would save nothing.
      if (format_ == Format::kFp8) add(Storage::kFp8);
      add(Storage::kInt8);
    }
    if (fits_fp16 && format_ == Format::kAuto) options.forms.push_back({.weights = Storage::kHalf});
  }

  // A residual addition after a static convolution is quantised with it. ONNX Runtime would
  // otherwise run that convolution in fp32, and the stream would take four times the memory.
  bool joins_static_convs(const Node& node, const Forms& forms) const {
    if (node.op != Op::Add || !feeds_conv_[node.output()]) return false;
    bool after_static = false;
    for (const ValueId input : node.inputs) {
      const analysis::Statistics& seen = calibration_[input];
      if (module_.constant(input) || !seen.reached || !seen.all_finite ||
          seen.last_shape != calibration_[node.output()].last_shape) {
        return false;
      }
      const auto found = forms.find(input);
      after_static |= found != forms.end() && found->second.activations == Activations::kStatic;
    }
    return after_static;
  }

  Format format_;
  const Module& module_;
  const analysis::Calibration& calibration_;
  WeightStore store_;
  Fitter fitter_;
  std::vector<bool> index_arithmetic_;
  std::vector<bool> feeds_conv_;  // Directly, or through a Relu or a Clip.
};

}  // namespace

std::unique_ptr<Target> quantized_target(Format format, const Module& module,
                                         const analysis::Calibration& calibration,
                                         ProductInputsSource inputs, ThreadPool& pool) {
  return std::make_unique<QuantizedTarget>(format, module, calibration, std::move(inputs), pool);
}

}  // namespace narrowcast::search
