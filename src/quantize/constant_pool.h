#pragma once

#include <map>
#include <tuple>

#include "ops/builder.h"

namespace narrowcast::quantize {

/// Tells views of storage apart, without reading their elements.
using ViewKey = std::tuple<const void*, ir::Ints, ir::Ints>;

inline ViewKey view_key(const Tensor& tensor) {
  return {tensor.data(),
          {tensor.shape().begin(), tensor.shape().end()},
          {tensor.strides().begin(), tensor.strides().end()}};
}

/// Gives each tensor one constant in a module, however many nodes read it.
class ConstantPool {
 public:
  ir::ValueId add(ops::Builder& builder, const Tensor& tensor, const std::string& name) {
    const auto [entry, is_new] = constants_.try_emplace(view_key(tensor));
    if (is_new) entry->second = builder.constant(tensor, name);
    return entry->second;
  }

 private:
  std::map<ViewKey, ir::ValueId> constants_;
};

}  // namespace narrowcast::quantize
