#include "ops/registry.h"

#include <vector>

#include "ops/microsoft/families.h"
#include "ops/require.h"
#include "ops/tosa/tosa.h"

namespace narrowcast::ops {
namespace {

using Table = std::vector<Definition>;

Table make_table() {
  Table table(ir::op_count());
  for (const auto family : {
           activation_expansions(),
           attention_expansions(),
           container_rules(),
           einsum_expansions(),
           elementwise_rules(),
           experimental_expansions(),
           gguf_expansions(),
           image_expansions(),
           image_rules(),
           indexing_expansions(),
           microsoft::attention_expansions(),
           microsoft::block_expansions(),
           microsoft::forerunner_expansions(),
           microsoft::fused_expansions(),
           microsoft::group_query_expansions(),
           microsoft::normalization_expansions(),
           microsoft::quantized_expansions(),
           ml_expansions(),
           movement_rules(),
           normalization_expansions(),
           packing_expansions(),
           product_expansions(),
           product_rules(),
           random_operators(),
           recurrence_definitions(),
           recurrent_expansions(),
           reduction_rules(),
           require_rules(),
           resize_rules(),
           selection_rules(),
           signal_operators(),
           stateful_expansions(),
           tensor_expansions(),
       }) {
    for (const Definition& entry : family) table[static_cast<size_t>(entry.op)] = entry;
  }
  for (const Definition& entry : tosa::definitions()) table[static_cast<size_t>(entry.op)] = entry;
  for (const Op op : {Op::If, Op::Loop, Op::Scan, Op::SequenceMap}) {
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
