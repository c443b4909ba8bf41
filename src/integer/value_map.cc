#include "integer/value_map.h"

#include "base/errors.h"
#include "tensor/reader.h"

namespace narrowcast::integer {

void refuse(std::string_view what) {
  fail("{} cannot be computed in integers alone; docs/devices.md lists what can", what);
}

void ValueMap::in_scope(FunctionRef<void()> work) {
  const auto outside = views_;
  work();
  views_ = outside;
}

void ValueMap::define(ValueId id, View view) {
  if (view.is_exclusive) builder_.name(view, id);
  view.is_exclusive &= uses_[id] == 1;
  views_[id] = view;
}

View ValueMap::view_of(ValueId id) {
  if (const Tensor* constant = module_.constant(id))
    return builder_.constant(*constant, Dims::range(0, constant->rank()));
  if (const auto function = functions_.find(id);
      function != functions_.end() && !views_.contains(id)) {
    const View x = views_.at(function->second.argument);
    NetworkBuilder apart = builder_;
    apart.work_on(producers_[id]->origin, id);
    define(id, apart.add(function->second.table(module_), {x}, x.shape, x.order));
  }
  if (!views_.contains(id)) refuse();
  return views_.at(id);
}

View ValueMap::view_in_order(ValueId id, const Dims& order) {
  const Tensor* constant = module_.constant(id);
  return constant ? builder_.constant(*constant, order) : view_of(id);
}

Shape ValueMap::shape_of(ValueId id) const {
  if (const Tensor* constant = module_.constant(id)) return constant->shape();
  if (counters_.contains(id)) return {};
  const auto function = functions_.find(id);
  const auto view = views_.find(function == functions_.end() ? id : function->second.argument);
  if (view == views_.end()) refuse();
  return view->second.shape;
}

std::optional<Counter> ValueMap::counter_of(ValueId id) const {
  if (counters_.contains(id)) return counters_.at(id);
  const Tensor* constant = module_.constant(id);
  if (!constant || constant->size() != 1 || is_float(constant->dtype())) return std::nullopt;
  return Counter{scalar_of<int64_t>(*constant)};
}

}  // namespace narrowcast::integer
