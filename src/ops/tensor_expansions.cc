#include "base/errors.h"
#include "ops/expansion.h"
#include "ops/registry.h"
#include "tensor/reader.h"

namespace narrowcast::ops {
namespace {

// The sizes of a Split's parts, if they are known before it runs.
std::optional<ir::Ints> known_sizes(const Expansion& e, int64_t axis, int64_t parts) {
  const ir::Module& module = e.builder().module();
  const std::optional<Shape>& shape = module.shape(e.input(0).id);
  const bool has_axis = shape && axis >= -shape->size() && axis < shape->size();
  const int64_t length = has_axis ? (*shape)[(axis + shape->size()) % shape->size()] : kDynamic;
  if (const Tensor* given = module.constant(e.input(1).id)) {
    agreed_size(given->size(), parts, "the numbers of sizes and of outputs");
    return given->to_vector<int64_t>();
  }
  if (e.input(1) || length == kDynamic) return std::nullopt;
  return ir::Ints(parts, (length + parts - 1) / parts);
}

void split(Expansion& e) {
  const Term x = e.input(0);
  const int64_t axis = e.attributes().integer("axis", 0);
  const int64_t parts = e.attributes().integer("num_outputs", std::ssize(e.node().outputs));
  if (parts < std::max<int64_t>(1, std::ssize(e.node().outputs)) || parts > 1 << 16) {
    fail("cannot split into {} parts", parts);
  }
  if (const std::optional<ir::Ints> sizes = known_sizes(e, axis, parts)) {
    int64_t start = 0;
    for (const int64_t size : *sizes) {
      if (size < 0 || size > INT32_MAX) fail("a part cannot have size {}", size);
      e.result(x.slice(axis, start, start + size));
      start += size;
    }
    return;
  }
  const Term given = e.input(1);
  const Term even = given ? Term{} : (x.size_along(axis) + x.ints({parts - 1})) / x.ints({parts});
  Term start = x.ints({0});
  for (int64_t part = 0; part < parts; ++part) {
    const Term end = start + (given ? given.slice(0, part, part + 1) : even);
    e.result(x.apply(Op::Slice, {start, end, x.ints({axis})}));
    start = end;
  }
}

void trilu(Expansion& e) {
  const Term x = e.input(0);
  const auto positions = [&](int64_t axis) {
    const Term count = x.size_along(axis).apply(Op::Squeeze, {x.ints({0})});
    return count.scalar(0).apply(Op::Range, {count, count.scalar(1)});
  };
  const Term rows = positions(-2).apply(Op::Unsqueeze, {x.ints({1})});
  const Term diagonal = e.input(1) ? e.input(1) : rows.scalar(0);
  const Op kept = e.attributes().flag("upper", true) ? Op::GreaterOrEqual : Op::LessOrEqual;
  e.result(where((positions(-1) - rows).apply(kept, {diagonal}), x, x.scalar(0)));
}

void dropout(Expansion& e) {
  const Tensor* training = e.builder().module().constant(e.input(2).id);
  if (e.input(2) && (!training || scalar_of<bool>(*training))) fail("training is not supported");
  const Term x = e.input(0);
  e.result(x);
  if (e.wants(1)) e.result(x.scalar(1).cast(DType::kBool).apply(Op::Expand, {x.apply(Op::Shape)}));
}

constexpr Definition kTensorExpansions[] = {
    expanded(Op::Split, split, Role::kMovement),
    expanded(Op::Trilu, trilu, Role::kMovement),
    expanded(Op::Dropout, dropout, Role::kMovement),
};

}  // namespace

std::span<const Definition> tensor_expansions() { return kTensorExpansions; }

}  // namespace narrowcast::ops
