#include "onnx_io/opset6.h"

#include "base/errors.h"
#include "ops/expansion.h"
#include "tensor/views.h"

namespace narrowcast::onnx_io {
namespace {

using ir::Op;

// Opset 6 broadcasts by aligning the second operand's first axis with `axis` of the first operand.
void align_at_axis(ops::Builder& builder, ir::Node& node) {
  const std::optional<int64_t> whole = builder.module().rank(node.inputs[0]);
  const std::optional<int64_t> part = builder.module().rank(node.inputs[1]);
  if (!whole || !part) fail("broadcasting along an axis is not supported for unknown ranks");
  const int64_t end = *whole - resolve_axis(node.attributes.integer("axis", 0), *whole);
  if (const Dims added = Dims::range(*part, end); !added.empty()) {
    node.inputs[1] =
        builder.add(Op::Unsqueeze, {node.inputs[1], builder.ints({added.begin(), added.end()})});
  }
  node.attributes.erase("axis");
}

}  // namespace

void raise_from_opset_6(ops::Builder& builder, ir::Node& node) {
  constexpr Op kBroadcasting[] = {Op::Add, Op::And, Op::Div, Op::Equal, Op::Greater, Op::Less,
                                  Op::Mul, Op::Or,  Op::Pow, Op::Sub,   Op::Xor};
  if (std::ranges::count(kBroadcasting, node.op) > 0 && node.attributes.has("axis")) {
    align_at_axis(builder, node);
  }
  if (const ops::Term slope{&builder, node.input(1)}; node.op == Op::PRelu && slope.rank() == 1) {
    node.inputs[1] = slope.along_channels_of({&builder, node.inputs[0]}).id;
  }
  if ((node.op == Op::BatchNormalization || node.op == Op::Dropout) &&
      !node.attributes.flag("is_test")) {
    fail("training is not supported; expected is_test = 1");
  }
  if (node.op == Op::Upsample) fail("it is not supported before opset 7");
  for (const char* dropped : {"broadcast", "is_test", "output_sequence"})
    node.attributes.erase(dropped);
}

}  // namespace narrowcast::onnx_io
