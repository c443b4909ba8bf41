#pragma once

#include "tosa/file.h"

namespace narrowcast::tosa {

/// A value of the module, with what the file declares of it.
struct Operand {
  ir::ValueId id = ir::kAbsent;
  const Declaration* declared = nullptr;
};

/// An operator whose names have been looked up.
struct Use {
  const ir::Module& module;
  Op op;
  std::string_view origin;
  std::vector<Operand> inputs;
  std::vector<const Declaration*> outputs;
  ir::Attributes attributes;

  Element element(size_t input) const { return inputs[input].declared->element; }
  const Shape& shape(size_t input) const { return inputs[input].declared->shape; }
  const Tensor* constant(size_t input) const { return module.constant(inputs[input].id); }
  const Declaration& result() const { return *outputs[0]; }
  const ir::Ints& list(std::string_view name) const { return *attributes.find<ir::Ints>(name); }

  bool is_convolution() const {
    return op == Op::TosaCONV2D || op == Op::TosaCONV3D || op == Op::TosaDEPTHWISE_CONV2D ||
           op == Op::TosaTRANSPOSE_CONV2D;
  }
  /// The spatial sizes of a convolution's weights or of a pool's window.
  Dims kernel() const {
    if (!is_convolution()) return attributes.dims("kernel", {});
    return op == Op::TosaDEPTHWISE_CONV2D ? shape(1).slice(0, 2)
                                          : shape(1).slice(1, shape(1).size() - 1);
  }
};

}  // namespace narrowcast::tosa
