#include "ops/registry.h"
#include "passes/passes.h"
#include "planner/int8_writer.h"
#include "rewrite/index_arithmetic.h"

namespace narrowcast::planner {
namespace {

bool is_static(Choice choice) {
  return choice == Choice::kStatic7Bit || choice == Choice::kStatic8Bit;
}

class Int8Target final : public Target {
 public:
  Int8Target(const Module& module, const analysis::Calibration& calibration)
      : module_(module),
        calibration_(calibration),
        writer_(module, calibration),
        index_arithmetic_(find_index_arithmetic(module)),
        feeds_conv_(module.values.size()) {
    std::vector<ValueId> clamped(module.values.size(), kAbsent);
    ir::for_each_node(module.graph, [&](const Node& node) {
      if (node.op == Op::Relu || node.op == Op::Clip) clamped[node.output()] = node.inputs[0];
      if (node.op != Op::Conv) return;
      for (ValueId x = node.inputs[0]; x != kAbsent; x = clamped[x]) feeds_conv_[x] = true;
    });
  }

  std::optional<Site> survey(const Node& node) const override {
    const ValueId result = analysis::key_of(node);
    const auto weights = weight_operands(module_, node);
    const bool is_product = ops::definition(node.op).role == ops::Role::kProduct;
    if (!is_float(module_.dtype(result)) || (!is_product && weights.empty())) return std::nullopt;
    Site site{&node};
    bool finite = true;
    for (const auto& [index, axis] : weights) {
      const Tensor& tensor = *module_.constant(node.inputs[index]);
      site.saved_bytes += static_cast<double>((3 * tensor.size()) - (4 * tensor.shape()[axis]));
      finite &= calibration_[node.inputs[index]].all_finite;
    }
    if (!calibration_[result].reached) {
      site.obstacle = kUnreached;
    } else if (index_arithmetic_[result]) {
      site.obstacle = kComputesIndex;
    } else if (weights.empty()) {
      site.obstacle = "it has no fp32 weights";
    } else if (!finite) {
      site.obstacle = "its table holds NaN or infinity";
    } else {
      site.choices = product_choices(node);
      if (is_product && site.choices.empty()) site.obstacle = "ONNX has no int8 form of it";
      if (site.saved_bytes > 0) site.choices.push_back(Choice::kWeightsOnly);
    }
    return site;
  }

  Module apply(const Choices& choices) override {
    Module module = module_;
    writer_.start();
    Rewriter::apply(module, [&](Rewriter& rw, Node& node) {
      if (joins_static_convs(node, choices)) {
        for (ValueId& input : node.inputs) input = writer_.in_static_range(rw, input);
      }
      return writer_.write(rw, node, choice_for(choices, node));
    });
    passes::eliminate_dead_code(module);
    return module;
  }

 private:
  // Convolutions come in long runs, which static ranges let a runtime keep in int8 throughout.
  // A matrix product's input varies more from call to call, and is cheap to measure.
  std::vector<Choice> product_choices(const Node& node) const {
    const Tensor* weights = module_.constant(node.input(1));
    if (!weights || !calibration_[node.inputs[0]].all_finite) return {};
    if (node.op == Op::Conv) {
      return {Choice::kStatic7Bit, Choice::kStatic8Bit, Choice::kPerCall8Bit};
    }
    const ir::Attributes& attributes = node.attributes;
    const bool plain = !attributes.flag("transA") && attributes.real("alpha", 1) == 1 &&
                       attributes.real("beta", 1) == 1;
    if ((node.op == Op::MatMul || node.op == Op::Gemm) && weights->rank() == 2 && plain) {
      return {Choice::kPerCall7Bit, Choice::kPerCall8Bit};
    }
    return {};
  }

  // A residual addition after a static convolution is quantised with it. ONNX Runtime would
  // otherwise run that convolution in fp32, and the stream would take four times the memory.
  bool joins_static_convs(const Node& node, const Choices& choices) const {
    if (node.op != Op::Add || !feeds_conv_[node.output()]) return false;
    bool after_static = false;
    for (const ValueId input : node.inputs) {
      const analysis::Statistics& seen = calibration_[input];
      if (module_.constant(input) || !seen.reached || !seen.all_finite ||
          seen.last_shape != calibration_[node.output()].last_shape) {
        return false;
      }
      const auto found = choices.find(input);
      after_static |= found != choices.end() && is_static(found->second);
    }
    return after_static;
  }

  const Module& module_;
  const analysis::Calibration& calibration_;
  Int8Writer writer_;
  std::vector<bool> index_arithmetic_;
  std::vector<bool> feeds_conv_;  // Directly, or through a Relu or a Clip.
};

}  // namespace

std::unique_ptr<Target> int8_target(const Module& module,
                                    const analysis::Calibration& calibration) {
  return std::make_unique<Int8Target>(module, calibration);
}

}  // namespace narrowcast::planner
