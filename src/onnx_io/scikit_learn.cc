#include "onnx_io/scikit_learn.h"

#include <onnx/onnx_pb.h>

#include "base/errors.h"
#include "onnx_io/node_order.h"

namespace narrowcast::onnx_io {

void refuse_maps_and_text(const onnx::ModelProto& model) {
  const onnx::GraphProto& graph = model.graph();
  bool is_ml = false;
  for (const onnx::NodeProto& node : graph.node()) {
    if (node.domain() != kMlDomain) continue;
    is_ml = true;
    if (node.op_type() == "ZipMap") {
      fail(
          "{}: maps are not supported; export the classifier with options={{'zipmap': False}}, "
          "which gives the same scores as a matrix",
          describe(node));
    }
  }
  if (!is_ml) return;
  for (const auto* ports : {&graph.input(), &graph.output()}) {
    for (const onnx::ValueInfoProto& port : *ports) {
      if (port.type().tensor_type().elem_type() != onnx::TensorProto::STRING) continue;
      fail(
          "{} holds strings, which are not supported; fit the model to integer labels and "
          "categories, such as LabelEncoder and OrdinalEncoder give, and export it again",
          in_quotes(port.name()));
    }
  }
}

void emit_ml(ops::Builder& builder, ir::Node node) {
  using ir::Op;
  const bool rescales = node.op == Op::MlScaler || node.op == Op::MlNormalizer;
  if (rescales && builder.module().dtype(node.inputs[0]) == DType::kF64) {
    const ir::ValueIds outputs = node.outputs;
    builder.emit({.op = Op::Cast,
                  .inputs = builder.add(std::move(node), 1),
                  .outputs = outputs,
                  .attributes = {{"to", ir::number_of(DType::kF32)}}});
    return;
  }
  if (rescales || node.op == Op::MlLinearClassifier || node.op == Op::MlLinearRegressor ||
      node.op == Op::MlFeatureVectorizer) {
    for (ir::ValueId& input : node.inputs) input = builder.cast(input, DType::kF32);
  }
  builder.emit(std::move(node));
}

}  // namespace narrowcast::onnx_io
