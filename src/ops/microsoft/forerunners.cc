#include "ops/checks.h"
#include "ops/microsoft/families.h"

// Operators that ONNX Runtime had before ONNX did.
namespace narrowcast::ops::microsoft {
namespace {

template <Op Standard>
void succeeded_by(Expansion& e) {
  ir::Node standard{.op = Standard, .inputs = e.node().inputs, .attributes = e.attributes()};
  for (const ValueId result : e.builder().add(std::move(standard), e.node().outputs.size())) {
    e.result({&e.builder(), result});
  }
}

void sample_grid(Expansion& e) {
  const std::string_view mode = choice(e.attributes(), "mode", {"bilinear", "nearest", "bicubic"});
  ir::Attributes attributes = e.attributes();
  attributes.set("mode", std::string(mode.starts_with("bi") ? mode.substr(2) : mode));
  e.result(e.input(0).apply(Op::GridSample, {e.input(1)}, attributes));
}

void expand_dimensions(Expansion& e) {
  const Term x = e.input(0);
  const Tensor* known = e.builder().module().constant(e.input(1).id);
  const Term axes =
      known ? x.ints(known->to_vector<int64_t>()) : e.input(1).cast(DType::kI64).reshaped({1});
  e.result(x.apply(Op::Unsqueeze, {axes}));
}

void gather_slices(Expansion& e) {
  e.result(e.input(0).apply(Op::GatherND, {e.input(1).cast(DType::kI64)}));
}

void count_off(Expansion& e) {
  const Term start = e.input(0);
  e.result(start.apply(Op::Range, {e.input(1), e.input(2) ? e.input(2) : start.scalar(1)}));
}

constexpr Definition kForerunnerExpansions[] = {
    expanded(Op::MsCausalConvWithState, succeeded_by<Op::CausalConvWithState>),
    expanded(Op::MsExpandDims, expand_dimensions, Role::kMovement),
    expanded(Op::MsGatherND, gather_slices, Role::kMovement),
    expanded(Op::MsGridSample, sample_grid),
    expanded(Op::MsLinearAttention, succeeded_by<Op::LinearAttention>),
    expanded(Op::MsRange, count_off),
    expanded(Op::MsTrilu, succeeded_by<Op::Trilu>, Role::kMovement),
};

}  // namespace

std::span<const Definition> forerunner_expansions() { return kForerunnerExpansions; }

}  // namespace narrowcast::ops::microsoft
