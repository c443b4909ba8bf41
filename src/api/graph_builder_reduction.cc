#include "api/graph_builder_state.h"
#include "base/errors.h"
#include "ops/general_reduction.h"
#include "ops/layout.h"

namespace narrowcast {

using ops::Term;

GraphBuilder::Value GraphBuilder::State::derive(const std::string& operation, const Value& x,
                                                FunctionRef<Term(Term)> formula) {
  builder.set_origin(operation);
  return with_context(operation, [&] {
    if (!x) fail("the input is missing");
    return value_of(formula({&builder, id_of(x)}).id);
  });
}

GraphBuilder::Value GraphBuilder::reduction(const Value& x, const Dims& axes,
                                            std::string_view algorithm, double p, double eps) {
  return state_->derive("reduction", x, [&](Term source) {
    using ops::GeneralReduction;
    return GeneralReduction{GeneralReduction::algorithm_named(algorithm), p, eps}.apply(source,
                                                                                        axes);
  });
}

GraphBuilder::Value GraphBuilder::round_to(const Value& x, DType dtype) {
  return state_->derive("round_to", x, [&](Term value) { return ops::rounded_to(value, dtype); });
}

GraphBuilder::Value GraphBuilder::from_layout(const Value& stored, std::string_view tag,
                                              const Shape& shape) {
  return state_->derive("from_layout", stored,
                        [&](Term array) { return ops::Layout(tag).read(array, shape); });
}

GraphBuilder::Value GraphBuilder::to_layout(const Value& x, std::string_view tag) {
  return state_->derive("to_layout", x, [&](Term value) { return ops::Layout(tag).write(value); });
}

}  // namespace narrowcast
