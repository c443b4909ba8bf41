#include "ops/einsum.h"

#include <map>
#include <ranges>

#include "base/errors.h"
#include "ops/registry.h"
#include "ops/shaping.h"

namespace narrowcast::ops {
namespace {

// One character for each axis. The axes under an ellipsis take characters below every letter.
using Labels = std::string;
constexpr char kEllipsis = '.';

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

Labels among(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](char label) { return !has(others, label); });
  return labels;
}

Labels without(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](char label) { return has(others, label); });
  return labels;
}

ir::Ints places_in(const Labels& labels, const Labels& wanted) {
  ir::Ints places;
  for (const char label : wanted) places.push_back(static_cast<int64_t>(labels.find(label)));
  return places;
}

struct Equation {
  std::vector<Labels> inputs;
  Labels output;
};

Labels parse_term(Labels term) {
  if (const size_t dots = term.find("..."); dots != Labels::npos) term.replace(dots, 3, 1, '\0');
  for (char& label : term) {
    const bool is_letter = (label >= 'a' && label <= 'z') || (label >= 'A' && label <= 'Z');
    if (!is_letter && (label != '\0' || has(term, kEllipsis))) {
      fail("a term of the equation may hold only letters and one ellipsis");
    }
    if (!is_letter) label = kEllipsis;
  }
  if (std::ssize(term) > Dims::kMaxRank + 1) fail("a term of the equation has too many labels");
  return term;
}

Equation parse(const ir::Attributes& attributes, size_t operands) {
  std::string text(attributes.text("equation", ""));
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::string left = text.substr(0, arrow) + ',';
  Equation equation;
  Labels all;
  for (size_t start = 0, end = 0; start < left.size(); start = end + 1) {
    end = left.find(',', start);
    all += equation.inputs.emplace_back(parse_term(left.substr(start, end - start)));
  }
  if (equation.inputs.size() != operands) {
    fail("the equation has {} terms for {} inputs", equation.inputs.size(), operands);
  }
  Labels& output = equation.output;
  if (arrow == std::string::npos) {
    for (char label = kEllipsis; label <= 'z'; ++label) {
      const auto uses = std::ranges::count(all, label);
      if (uses == 1 || (uses > 1 && label == kEllipsis)) output += label;
    }
    return equation;
  }
  output = parse_term(text.substr(arrow + 2));
  if (!has(all, kEllipsis)) std::erase(output, kEllipsis);
  for (const char label : output) {
    if (!has(all, label)) fail("no input has the output's label '{}'", label);
    if (std::ranges::count(output, label) > 1) fail("the output repeats the label '{}'", label);
  }
  return equation;
}

// `term` with a label for each axis under its ellipsis. They are numbered from the last, as
// broadcasting pairs them.
Labels spelled_out(Labels term, int64_t rank) {
  const size_t dots = term.find(kEllipsis);
  const int64_t covered = rank - std::ssize(term) + 1;
  if (dots == Labels::npos ? covered != 1 : covered < 0) {
    fail("an input of {} dimensions does not fit its term of the equation", rank);
  }
  if (dots == Labels::npos) return term;
  term.erase(dots, 1);
  for (int64_t axis = 1; axis <= covered; ++axis) term.insert(dots, 1, static_cast<char>(axis));
  return term;
}

struct Factor {
  Term value;
  Labels labels;

  Term in_order(const Labels& order) const {
    return order == labels ? value : value.transposed(places_in(labels, order));
  }
  Term size(char label) const { return value.size_along(places_in(labels, {label})[0]); }
  int64_t known_size(size_t axis) const { return value.known_size(static_cast<int64_t>(axis)); }

  // In the order of `leading`, `rows` and `columns`, with each of the last two as one axis.
  Term as_matrices(const Labels& leading, const Labels& rows, const Labels& columns) const {
    const Term ordered = in_order(leading + rows + columns);
    if (rows.size() == 1 && columns.size() == 1) return ordered;
    std::vector<Term> sizes;
    for (const char label : leading) sizes.push_back(size(label));
    for (const Labels& group : {rows, columns}) {
      sizes.push_back(value.ints({1}));
      for (const char label : group) sizes.back() = sizes.back() * size(label);
    }
    return with_sizes(ordered, sizes);
  }
};

// A label that an operand repeats picks a diagonal: every (n + 1)th element of a flattened square.
void take_diagonals(Factor& x) {
  for (size_t first = 0; first < x.labels.size();) {
    const char label = x.labels[first];
    const size_t second = x.labels.find(label, first + 1);
    if (second == Labels::npos) {
      ++first;
      continue;
    }
    agreed_size(x.known_size(first), x.known_size(second), "the sizes along a diagonal");
    Labels distinct = x.labels;
    for (size_t axis = 0; axis < distinct.size(); ++axis) distinct[axis] = static_cast<char>(axis);
    const Labels pair{distinct[first], distinct[second]};
    const Term square = Factor{x.value, distinct}.in_order(without(distinct, pair) + pair);
    const Term n = square.size_along(-1);
    const Term flat = with_sizes(square, {sizes_of(square, 0, -2), n * n});
    x.value = flat.apply(Op::Slice, {n.ints({0}), n * n, n.ints({-1}), n + 1});
    x.labels.erase(second, 1).erase(first, 1).push_back(label);
  }
}

void sum_all_but(Factor& x, const Labels& needed) {
  const ir::Ints axes = places_in(x.labels, without(x.labels, needed));
  if (axes.empty()) return;
  x = {x.value.apply(Op::ReduceSum, {x.value.ints(axes)}, {{"keepdims", 0}}),
       among(x.labels, needed)};
}

// Takes from `x` the axes of size one that it broadcasts against `other` within a sum.
void drop_broadcast(Factor& x, const Factor& other, const Labels& needed) {
  Labels kept = x.labels;
  for (const char label : without(among(x.labels, other.labels), needed)) {
    const int64_t own = x.known_size(x.labels.find(label));
    const int64_t others = other.known_size(other.labels.find(label));
    if (own == 1 && others != 1) std::erase(kept, label);
    if (own != 1 && others != 1) agreed_size(own, others, "the sizes of a label");
  }
  sum_all_but(x, kept);
}

// `x`, with its axis for `label` broadcast to `size`. That is a view, and costs nothing.
Term stretched_to(const Factor& x, char label, Term size) {
  const Term ones = size.ints(ir::Ints(x.labels.size() - 1 - x.labels.find(label), 1));
  return x.value.apply(Op::Expand, {concat({size, ones}, 0)});
}

// MatMul does not broadcast the axis that it sums, and a size that is not known yet may be one.
void broadcast_when_run(Factor& a, Factor& b, char label) {
  const int64_t first = a.known_size(a.labels.find(label));
  const int64_t second = b.known_size(b.labels.find(label));
  if (first != kDynamic && second != kDynamic) return;
  if (second != kDynamic) {
    a.value = stretched_to(a, label, b.value.ints({second}));
    return;
  }
  const Term size = a.size(label);
  if (first != kDynamic) {
    b.value = stretched_to(b, label, size);
    return;
  }
  // Only `b` is adapted, so that a softmax still leads straight to its product, and is fused.
  Builder& builder = *size.builder;
  ir::Node branch{.op = Op::If, .inputs = {size.apply(Op::Equal, {size.ints({1})}).id}};
  branch.bodies.push_back(builder.body({}, [&]() -> ValueIds {
    return {b.value.apply(Op::ReduceSum, {size.ints(places_in(b.labels, {label}))}).id};
  }));
  branch.bodies.push_back(
      builder.body({}, [&]() -> ValueIds { return {stretched_to(b, label, size).id}; }));
  b.value = {&builder, builder.add(std::move(branch), 1)[0]};
}

Factor multiply(const Factor& a, const Factor& b) {
  const Labels all = a.labels + without(b.labels, a.labels);
  const auto aligned = [&](const Factor& x) {
    const Term ordered = x.in_order(among(all, x.labels));
    const ir::Ints missing = places_in(all, without(all, x.labels));
    return missing.empty() ? ordered : ordered.unsqueezed(missing);
  };
  return {aligned(a) * aligned(b), all};
}

// The product of two operands, summed over every label that is not `needed`.
Factor contract(Factor a, Factor b, const Labels& needed) {
  drop_broadcast(a, b, needed);
  drop_broadcast(b, a, needed);
  sum_all_but(a, needed + b.labels);
  sum_all_but(b, needed + a.labels);
  const Labels summed = without(a.labels, needed);
  if (summed.empty()) return multiply(a, b);
  for (const char label : summed) broadcast_when_run(a, b, label);
  Labels batch = without(among(a.labels, b.labels), summed);
  Labels rows = without(a.labels, b.labels);
  const Labels columns = without(b.labels, a.labels);
  const Term right = b.as_matrices(batch, summed, columns);
  if (batch.empty() && rows.size() > 1) {
    // MatMul takes any leading axes beside a single matrix.
    batch = rows.substr(0, rows.size() - 1);
    rows = rows.back();
  }
  Term product = a.as_matrices(batch, rows, summed).apply(Op::MatMul, {right});
  if (rows.size() != 1 || columns.size() != 1) {
    std::vector<Term> sizes;
    sizes.reserve(batch.size() + rows.size() + columns.size());
    for (int64_t axis = 0; axis < std::ssize(batch); ++axis) {
      sizes.push_back(product.size_along(axis));
    }
    for (const char label : rows) sizes.push_back(a.size(label));
    for (const char label : columns) sizes.push_back(b.size(label));
    product = with_sizes(product, sizes);
  }
  return {product, batch + rows + columns};
}

Term evaluate(std::vector<Factor> operands, const Labels& output) {
  // A MatMul's weights are its second operand.
  const Term first = operands[0].value;
  if (operands.size() == 2 && first.builder->module().constant(first.id)) {
    std::swap(operands[0], operands[1]);
  }
  for (Factor& operand : operands) take_diagonals(operand);
  Factor result = operands[0];
  for (size_t next = 1; next < operands.size(); ++next) {
    Labels needed = output;
    for (size_t later = next + 1; later < operands.size(); ++later) {
      needed += without(operands[later].labels, needed);
    }
    result = contract(result, operands[next], needed);
  }
  sum_all_but(result, output);
  return result.in_order(output);
}

// The sizes of the axes of `x` before, under and after the ellipsis.
std::array<Term, 3> sizes_around_ellipsis(const Factor& x) {
  const auto before = static_cast<int64_t>(x.labels.find(kEllipsis));
  const int64_t after = std::ssize(x.labels) - before - 1;
  const int64_t end = after > 0 ? -after : INT64_MAX;
  return {sizes_of(x.value, 0, before), sizes_of(x.value, before, end), sizes_of(x.value, end)};
}

// Where ranks are unknown, the axes under the ellipsis are broadcast and become one.
Term evaluate_flattened(std::vector<Factor> operands, const Labels& output) {
  const auto has_ellipsis = [](const Factor& x) { return has(x.labels, kEllipsis); };
  Term common = operands[0].value.scalar(0);
  for (const Factor& x : operands | std::views::filter(has_ellipsis)) {
    common = common.apply(Op::Expand, {sizes_around_ellipsis(x)[1]});
  }
  const Term covered = sizes_of(common);
  for (Factor& x : operands | std::views::filter(has_ellipsis)) {
    const auto [before, own, after] = sizes_around_ellipsis(x);
    const Term ones = own.scalar(1).apply(Op::Expand, {covered.size_along(0) - own.size_along(0)});
    const Term whole = with_sizes(x.value, {before, ones, own, after})
                           .apply(Op::Expand, {concat({before, covered, after}, 0)});
    x.value = with_sizes(whole, {before, product_of(covered), after});
  }
  const Factor result{evaluate(std::move(operands), output), output};
  if (!has_ellipsis(result)) return result.value;
  const std::array sizes = sizes_around_ellipsis(result);
  return with_sizes(result.value, {sizes[0], covered, sizes[2]});
}

void einsum(Expansion& e) {
  constexpr size_t kMostOperands = 64;
  if (e.node().inputs.size() > kMostOperands) fail("expected at most {} inputs", kMostOperands);
  const Equation equation = parse(e.attributes(), e.node().inputs.size());
  std::vector<Factor> given;
  std::vector<Factor> spelled;
  int64_t most_covered = 0;
  bool ranks_known = true;
  for (const Labels& term : equation.inputs) {
    const Term x = given.emplace_back(e.input(given.size()), term).value;
    const int64_t rank = x.rank().value_or(std::ssize(term));
    spelled.emplace_back(x, spelled_out(term, rank));
    if (!has(term, kEllipsis)) continue;
    ranks_known &= x.rank().has_value();
    most_covered = std::max(most_covered, rank - std::ssize(term) + 1);
  }
  const Labels& output = equation.output;
  const int64_t rank = std::ssize(output) + (has(output, kEllipsis) ? most_covered - 1 : 0);
  e.result(ranks_known ? evaluate(spelled, spelled_out(output, rank))
                       : evaluate_flattened(given, output));
}

constexpr Definition kEinsumExpansions[] = {expanded(Op::Einsum, einsum, Role::kProduct)};

}  // namespace

double einsum_multiply_adds(const ir::Attributes& attributes, std::span<const Shape> shapes) {
  if (shapes.size() < 2) return 0;
  const Equation equation = parse(attributes, shapes.size());
  std::map<char, int64_t> sizes;
  for (size_t i = 0; i < shapes.size(); ++i) {
    const Labels labels = spelled_out(equation.inputs[i], shapes[i].size());
    for (int64_t axis = 0; axis < shapes[i].size(); ++axis) {
      sizes[labels[axis]] = std::max(sizes[labels[axis]], shapes[i][axis]);
    }
  }
  double count = 1;
  for (const auto& [label, size] : sizes) count *= static_cast<double>(size);
  return count;
}

std::span<const Definition> einsum_expansions() { return kEinsumExpansions; }

}  // namespace narrowcast::ops
