#pragma once

#include "integer/function.h"
#include "integer/network_builder.h"

namespace narrowcast::integer {

using ir::kAbsent;
using ir::Node;
using ir::Op;
using ir::ValueId;

/// An integer that follows a loop's round.
struct Counter {
  int64_t start = 0;
  int64_t step = 0;
};

/// Fails, saying that `what` has no integer form.
[[noreturn]] void refuse(std::string_view what = "it");

/// What each of a module's values has become so far: a view, a function that has no table yet, or a
/// counter.
class ValueMap {
 public:
  /// The arguments must outlive it.
  ValueMap(const ir::Module& module, NetworkBuilder& builder)
      : module_(module),
        builder_(builder),
        uses_(ir::count_uses(module)),
        producers_(ir::find_producers(module)) {}

  const ir::Module& module() const { return module_; }
  NetworkBuilder& builder() const { return builder_; }
  bool is_read(ValueId id) const { return uses_[id] > 0; }
  const Node* producer(ValueId id) const { return producers_[id]; }

  void define(ValueId id, View view);
  void define(ValueId id, Function function) { functions_[id] = std::move(function); }
  void define(ValueId id, Counter counter) { counters_[id] = counter; }
  /// Drops the views that `work` makes, as when a loop's are of no use after it.
  void in_scope(FunctionRef<void()> work);

  bool has_view(ValueId id) const { return views_.contains(id); }
  /// A function gets its table now.
  View view_of(ValueId id);
  /// A constant is laid out in `order`.
  View view_in_order(ValueId id, const Dims& order);
  Shape shape_of(ValueId id) const;
  /// It has no nodes if `id` is no function's result.
  Function function_of(ValueId id) const {
    return functions_.contains(id) ? functions_.at(id) : Function{id};
  }
  /// Also for a constant integer.
  std::optional<Counter> counter_of(ValueId id) const;

 private:
  const ir::Module& module_;
  NetworkBuilder& builder_;
  const std::vector<int> uses_;
  const std::vector<const Node*> producers_;
  std::map<ValueId, View> views_;
  std::map<ValueId, Function> functions_;
  std::map<ValueId, Counter> counters_;
};

}  // namespace narrowcast::integer
