#include <tuple>

#include "passes/passes.h"
#include "rewrite/rewriter.h"

namespace narrowcast::passes {
namespace {

// Gives one id for all small constants that are equal, and one number for equal attributes.
class Interner {
 public:
  ValueId constant(const Module& module, ValueId id) {
    constexpr int64_t kSmall = 16;
    const Tensor* tensor = module.constant(id);
    if (!tensor || tensor->size() > kSmall) return id;
    const Tensor dense = tensor->contiguous();
    Key key{dense.dtype(), to_string(dense.shape()),
            std::string(dense.data<char>(), dense.bytes())};
    return constants_.try_emplace(std::move(key), id).first->second;
  }

  int64_t number(const ir::Attributes& attributes) {
    const auto found = std::ranges::find(attributes_, attributes);
    const int64_t index = found - attributes_.begin();
    if (found == attributes_.end()) attributes_.push_back(attributes);
    return index;
  }

 private:
  using Key = std::tuple<DType, std::string, std::string>;
  std::map<Key, ValueId> constants_;
  std::vector<ir::Attributes> attributes_;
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
