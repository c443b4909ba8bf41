#include "analysis/selections.h"

#include "ops/registry.h"

namespace narrowcast::analysis {
namespace {

using ir::Op;

// What is upstream of a value. The later of two selections decides its rows.
struct Lineage {
  bool has_product = false;
  int selection = 0;
  int64_t count = kDynamic;

  void join(const Lineage& other) {
    has_product |= other.has_product;
    if (other.selection > selection) *this = {has_product, other.selection, other.count};
  }
};

class SelectionFinder {
 public:
  explicit SelectionFinder(const ir::Module& module)
      : module_(module), lineages_(module.values.size()) {
    visit(module.graph);
  }

  Lineage of(ir::ValueId id) const { return id == ir::kAbsent ? Lineage{} : lineages_[id]; }

 private:
  void visit(const ir::Graph& graph) {
    for (const ir::Node& node : graph.nodes) {
      const ops::Role role = ops::definition(node.op).role;
      if (role == ops::Role::kShape) continue;
      Lineage lineage{role == ops::Role::kProduct};
      for (const ir::ValueId input : node.inputs)
        lineage.join(merges_rows(node, input) ? Lineage{true} : of(input));
      for (const ir::Graph& body : node.bodies) {
        for (const ir::ValueId input : body.inputs) lineages_[input] = lineage;
        visit(body);
        for (const ir::ValueId output : body.outputs) lineage.join(of(output));
      }
      if (selects(node)) {
        lineage = {true, ++selections_, count_of(node)};
      } else if (node.op == Op::ScatterND || node.op == Op::ScatterElements) {
        // It puts the rows back in their places.
        lineage = {lineage.has_product, of(node.input(0)).selection, of(node.input(0)).count};
      }
      for (const ir::ValueId output : node.outputs) {
        if (output != ir::kAbsent) lineages_[output] = lineage;
      }
    }
  }

  // Whether the axis of selected rows is in `input` and not in the result, as where chosen experts
  // are added up.
  bool merges_rows(const ir::Node& node, ir::ValueId input) const {
    if (of(input).selection == 0 || node.output() == ir::kAbsent || node.op == Op::Reshape ||
        node.op == Op::Flatten) {
      return false;
    }
    const std::optional<Shape>& before = module_.shape(input);
    const std::optional<Shape>& after = module_.shape(node.output());
    if (!before || !after) return false;
    const auto opened =
        std::ranges::count(*after, kDynamic) - std::ranges::count(*before, kDynamic);
    const int64_t count = of(input).count;
    if (count == kDynamic)
      return opened < 0 && (node.op == Op::ReduceSum || node.op == Op::ReduceMean);
    // A further open size may be the count, which inference has lost.
    return before->contains(count) && !after->contains(count) && opened <= 0;
  }

  // A selection by a mask that was given as an input is exact.
  bool selects(const ir::Node& node) const {
    if (node.op == Op::NonMaxSuppression) return true;
    if (node.op == Op::Compress) return of(node.input(1)).has_product;
    return (node.op == Op::TopK || node.op == Op::NonZero || node.op == Op::Unique) &&
           of(node.input(0)).has_product;
  }

  int64_t count_of(const ir::Node& node) const {
    const Tensor* count = node.op == Op::TopK ? module_.constant(node.input(1)) : nullptr;
    return count && count->size() == 1 ? count->to_vector<int64_t>()[0] : kDynamic;
  }

  const ir::Module& module_;
  std::vector<Lineage> lineages_;
  int selections_ = 0;
};

// The file may declare sizes that inference does not find, and the other way round.
std::optional<Shape> known_shape(std::optional<Shape> inferred,
                                 const std::optional<Shape>& declared) {
  if (!inferred || !declared || inferred->size() != declared->size())
    return inferred ? inferred : declared;
  for (int64_t axis = 0; axis < inferred->size(); ++axis) {
    if ((*inferred)[axis] == kDynamic) (*inferred)[axis] = (*declared)[axis];
  }
  return inferred;
}

}  // namespace

Selections find_selections(const ir::Module& module) {
  const SelectionFinder finder(module);
  Selections selections(module.outputs.size());
  for (size_t i = 0; i < selections.size(); ++i) {
    const ir::ValueId id = module.graph.outputs[i];
    if (const Lineage lineage = finder.of(id); lineage.selection > 0)
      selections[i] =
          Selection{lineage.count, known_shape(module.shape(id), module.outputs[i].shape)};
  }
  return selections;
}

std::vector<bool> find_computed_values(const ir::Module& module) {
  const SelectionFinder finder(module);
  std::vector<bool> computed(module.values.size());
  for (ir::ValueId id = 0; id < std::ssize(computed); ++id)
    computed[id] = finder.of(id).has_product;
  return computed;
}

}  // namespace narrowcast::analysis
