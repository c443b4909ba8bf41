#include "ops/require.h"
#include "ops/checks.h"

namespace narrowcast::ops {
namespace {

constexpr Definition kRequireRules[] = {core(Op::Require, like_first)};

}  // namespace

std::span<const Definition> require_rules() { return kRequireRules; }

Term require_that(Term value, Term holds, const std::string& message,
                  std::initializer_list<Term> shown, Breach breach) {
  ValueIds inputs{value.id, holds.id};
  for (const Term& term : shown) inputs.push_back(term.id);
  const ir::Attributes attributes{{"message", message},
                                  {"error", int64_t{breach == Breach::kError}}};
  return {value.builder, value.builder->add(Op::Require, std::move(inputs), attributes)};
}

ValueId as_guard(Builder& builder, const ir::Node& requirement) {
  const Term broken = Term{&builder, requirement.inputs[1]}.apply(Op::Not).cast(DType::kI64);
  const Term count = broken.apply(Op::ReduceSum, {}, {{"keepdims", 0}});
  const Term list = Term{&builder, requirement.inputs[0]}.unsqueezed({0});
  const std::string_view message = requirement.attributes.text("message", "");
  const std::string name(message.substr(0, message.find(", but")));
  return builder.add({.op = Op::Gather, .inputs = {list.id, count.id}, .name = name}, 1)[0];
}

}  // namespace narrowcast::ops
