#include "ops/registry.h"

#include <array>
#include <limits>

namespace narrowcast::ops {
namespace {

using Table = std::array<Definition, std::numeric_limits<std::underlying_type_t<Op>>::max() + 1>;

Table make_table() {
  Table table{};
  for (const auto family :
       {elementwise_rules(), movement_rules(), reduction_rules(), product_rules(), resize_rules(),
        activation_expansions(), normalization_expansions(), product_expansions(),
        recurrent_expansions(), tensor_expansions()}) {
    for (const Definition& entry : family) table[static_cast<size_t>(entry.op)] = entry;
  }
  for (const Op op : {Op::If, Op::Loop}) {
    table[static_cast<size_t>(op)] = {.op = op, .role = Role::kControl};
  }
  return table;
}

}  // namespace

const Definition& definition(Op op) {
  static const Table table = make_table();
  return table[static_cast<size_t>(op)];
}

Shape result_shape(const Query& query) {
  return definition(query.node().op).infer(query, 0).shape.value();  // NOLINT(*-optional-access)
}

}  // namespace narrowcast::ops
