#include <fmt/ranges.h>

#include "passes/passes.h"
#include "rewrite/rewriter.h"

namespace narrowcast::passes {
namespace {

// Two values have the same key only if they are equal.
std::string key_of(const Tensor& tensor) {
  const Tensor dense = tensor.contiguous();
  return fmt::format("{}{}", name_of(dense.dtype()), to_string(dense.shape()))
      .append(dense.data<char>(), dense.bytes());
}

template <class Value>
std::string key_of(const Value& value) {
  return fmt::format("{}", std::tie(value));
}

std::string key_of(const ir::Attributes& attributes) {
  std::string key;
  for (const auto& [name, attribute] : attributes) {
    key += fmt::format("{:?}{}", name, attribute.index());
    key += std::visit([](const auto& value) { return key_of(value); }, attribute);
  }
  return key;
}

// Gives one id for all small constants that are equal, and one number for equal attributes.
class Interner {
 public:
  ValueId constant(const Module& module, ValueId id) {
    constexpr int64_t kSmall = 16;
    const Tensor* tensor = module.constant(id);
    if (!tensor || tensor->size() > kSmall) return id;
    return constants_.try_emplace(key_of(*tensor), id).first->second;
  }

  int64_t number(const ir::Attributes& attributes) {
    return attributes_.try_emplace(key_of(attributes), attributes_.size()).first->second;
  }

 private:
  std::map<std::string, ValueId> constants_;
  std::map<std::string, int64_t> attributes_;
};

}  // namespace

void merge_duplicates(Module& module) {
  Interner interner;
  Rewriter::apply(module, [&](Rewriter& rw, Node& node) {
    for (ValueId& input : node.inputs) input = interner.constant(module, input);
    if (!node.bodies.empty() || node.plan.has_value() ||
        std::ranges::count(node.outputs, kAbsent) > 0) {
      return false;
    }
    ir::Ints key{static_cast<int64_t>(node.op), interner.number(node.attributes),
                 std::ssize(node.outputs)};
    key.insert(key.end(), node.inputs.begin(), node.inputs.end());
    const ValueIds first = rw.once(key, [&] { return node.outputs; });
    if (first == node.outputs) return false;
    for (size_t i = 0; i < first.size(); ++i) rw.replace(node.outputs[i], first[i]);
    return true;
  });
}

}  // namespace narrowcast::passes
