#include <cmath>
#include <numbers>

#include "base/errors.h"
#include "ops/checks.h"
#include "ops/registry.h"
#include "ops/require.h"
#include "ops/shaping.h"
#include "tensor/reader.h"
#include "tensor/views.h"

// The operators of ai.onnx.ml, as ONNX Runtime's CPU kernels compute them.
namespace narrowcast::ops {
namespace {

// The elements of an attribute, as a vector. Null if it is absent or has none.
Tensor listed(const Expansion& e, std::string_view name) {
  const ir::Attributes& attributes = e.attributes();
  Tensor list;
  if (const auto* reals = attributes.find<std::vector<float>>(name)) {
    list = Tensor::of({std::ssize(*reals)}, *reals);
  } else if (const auto* integers = attributes.find<ir::Ints>(name)) {
    list = Tensor::of({std::ssize(*integers)}, *integers);
  } else if (const auto* tensor = attributes.find<Tensor>(name)) {
    list = reshaped(*tensor, {tensor->size()});
  }
  return list && list.size() > 0 ? list : Tensor{};
}

// The same, for whichever of an attribute's spellings the node has.
Tensor first_listed(const Expansion& e, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (Tensor list = listed(e, name)) return list;
  }
  fail("attribute {} is missing or empty", *names.begin());
}

Term as_constant(const Expansion& e, const Tensor& tensor, DType dtype) {
  return {&e.builder(), e.builder().constant(tensor.contiguous(dtype))};
}

// A list that has one entry for each feature of `x`, or one for all.
Term by_feature(const Expansion& e, Term x, std::string_view name) {
  const Tensor list = first_listed(e, {name});
  if (list.size() == 1) return as_constant(e, reshaped(list, {}), x.dtype());
  agreed_size(x.known_size(-1), list.size(), "the numbers of features and of " + std::string(name));
  return as_constant(e, list, x.dtype());
}

// A vector is one row.
Term as_rows(Term x) {
  if (x.rank() == 1) return x.unsqueezed({0});
  return x.rank() ? x.with_rank(2) : with_sizes(x, {product_of(sizes_of(x, 0, -1)), x.ints({-1})});
}

Term is_equal(Term a, Term b) { return a.apply(Op::Equal, {b}); }

void extract_features(Expansion& e) {
  Term x = e.input(0);
  if (x.rank() == 1) x = x.unsqueezed({0});
  if (!x.rank()) x = x.apply(Op::Expand, {x.ints({1, 1})});
  const Term indices = e.input(1);
  e.result(x.apply(Op::Gather, {indices.rank() == 1 ? indices : indices.reshaped({-1})},
                   {{"axis", -1}}));
}

void binarize(Expansion& e) {
  const Term x = e.input(0);
  const Term real = is_float(x.dtype()) ? x : x.cast(DType::kF64);
  const Term threshold = real.scalar(e.attributes().real("threshold", 0));
  e.result(real.apply(Op::Greater, {threshold}).cast(x.dtype()));
}

// Each operand is cut, or filled with zeros, to its stated width.
void vectorize_features(Expansion& e) {
  const std::vector<int64_t> widths = first_listed(e, {"inputdimensions"}).to_vector<int64_t>();
  agreed_size(std::ssize(widths), std::ssize(e.node().inputs),
              "the numbers of inputdimensions and of inputs");
  std::vector<Term> parts;
  for (const int64_t width : widths) {
    if (width < 0 || width > INT32_MAX) fail("inputdimensions cannot hold {}", width);
    const Term x = e.input(parts.size());
    const Term rows = x.rank() > 2 ? x.apply(Op::Flatten) : as_rows(x);
    const Term pads = concat({x.ints({0, 0, 0}), x.ints({width}) - rows.size_along(1)}, 0);
    parts.push_back(rows.known_size(1) == width ? rows : rows.apply(Op::Pad, {pads}));
  }
  e.result(concat(parts, 1));
}

void impute(Expansion& e) {
  const Term x = e.input(0);
  if (!is_float(x.dtype())) {
    const Tensor mark = Tensor::scalar(e.attributes().integer("replaced_value_int64", 0));
    const Term missing = is_equal(x, as_constant(e, mark, x.dtype()));
    e.result(where(missing, by_feature(e, x, "imputed_value_int64s"), x));
    return;
  }
  const float mark = e.attributes().real("replaced_value_float", 0);
  const Term missing = std::isnan(mark) ? x.apply(Op::IsNaN) : is_equal(x, x.scalar(mark));
  e.result(where(missing, by_feature(e, x, "imputed_value_floats"), x));
}

// Which of `keys` each element of `x` is, along a new last axis. NaN is a key like any other.
Term matches(const Expansion& e, Term x, const Tensor& keys) {
  const Term column = x.unsqueezed({-1});
  const Term row = as_constant(e, keys, x.dtype());
  const Term same = is_equal(column, row);
  if (std::ranges::none_of(keys.to_vector<double>(), [](double key) { return std::isnan(key); })) {
    return same;
  }
  return same.apply(Op::Or, {column.apply(Op::IsNaN).apply(Op::And, {row.apply(Op::IsNaN)})});
}

void encode_labels(Expansion& e) {
  const Term x = e.input(0);
  const Tensor keys = first_listed(e, {"keys_int64s", "keys_floats", "keys_tensor"});
  const Tensor values = first_listed(e, {"values_int64s", "values_floats", "values_tensor"});
  agreed_size(keys.size(), values.size(), "the numbers of keys and of values");
  if (is_float(keys.dtype()) != is_float(x.dtype())) {
    fail("the keys are {}, but the input is {}", name_of(keys.dtype()), name_of(x.dtype()));
  }
  const DType dtype = values.dtype();
  Tensor unknown = listed(e, "default_tensor");
  if (!unknown) {
    unknown = is_float(dtype) ? Tensor::scalar(e.attributes().real("default_float", -0.0F))
                              : Tensor::scalar(e.attributes().integer("default_int64", -1));
  }
  agreed_size(unknown.size(), 1, "the numbers of defaults given and expected");
  // The default comes first, and of equal keys the last one holds.
  const Term table =
      concat({as_constant(e, reshaped(unknown, {1}), dtype), as_constant(e, values, dtype)}, 0);
  const Term hits = matches(e, x, keys).cast(DType::kI32);
  const Term places = hits * (count_up_to(hits.scalar(static_cast<double>(keys.size()))) + 1);
  e.result(
      table.apply(Op::Gather, {places.apply(Op::ReduceMax, {x.ints({-1})}, {{"keepdims", 0}})}));
}

void encode_one_hot(Expansion& e) {
  const Term x = e.input(0).cast(DType::kI64);
  const Term hits = matches(e, x, first_listed(e, {"cats_int64s"}));
  const Term encoded = hits.cast(DType::kF32);
  if (e.attributes().flag("zeros", true)) {
    e.result(encoded);
    return;
  }
  const Term known = hits.cast(DType::kI32).apply(Op::ReduceMax, {x.ints({-1})}, {{"keepdims", 0}});
  e.result(require_that(encoded, known.cast(DType::kBool),
                        "each value must be a known category, but one is {}", {x}));
}

// x W' + b, where the attributes hold W with a row for each of `count` scores.
Term linear_scores(const Expansion& e, int64_t count) {
  const Term x = as_rows(e.input(0));
  const Tensor coefficients = first_listed(e, {"coefficients"});
  if (coefficients.size() % count != 0) {
    fail("{} coefficients cannot make {} scores", coefficients.size(), count);
  }
  const Tensor weights = reshaped(coefficients, {count, coefficients.size() / count});
  const Term product = x.apply(Op::MatMul, {as_constant(e, permuted(weights, {1, 0}), x.dtype())});
  const Tensor intercepts = listed(e, "intercepts");
  if (!intercepts) return product;
  agreed_size(intercepts.size(), count, "the numbers of intercepts and of scores");
  return product + as_constant(e, intercepts, x.dtype());
}

// The normal distribution's quantile, by Winitzki's approximation, which ONNX's reference and ONNX
// Runtime both use. Its error is about 0.2%.
Term probit(Term p) {
  constexpr double kShape = 0.147;
  const Term x = p * 2 + -1;
  const Term logarithm = ((x.scalar(1) - x) * (x + 1)).apply(Op::Log);
  const Term v = logarithm * 0.5 + 2 / (std::numbers::pi * kShape);
  const Term square = (v * v - logarithm * (1 / kShape)).apply(Op::Sqrt) - v;
  return x.apply(Op::Sign) * (max(square, x.scalar(0)) * 2).apply(Op::Sqrt);
}

std::string_view post_transform(const Expansion& e) {
  return choice(e.attributes(), "post_transform",
                {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
}

// A single score is left as it is by all but PROBIT.
Term transformed(const Expansion& e, Term scores, int64_t count) {
  const std::string_view transform = post_transform(e);
  if (transform == "PROBIT") return probit(scores);
  if (transform == "NONE" || count == 1) return scores;
  if (transform == "LOGISTIC") return scores.apply(Op::Sigmoid);
  if (transform == "SOFTMAX_ZERO") {
    const Term is_zero = scores.apply(Op::Abs).apply(Op::LessOrEqual, {scores.scalar(1e-7F)});
    scores = where(is_zero, scores.scalar(-INFINITY), scores);
  }
  return scores.apply(Op::Softmax, {}, {{"axis", -1}});
}

void classify_linearly(Expansion& e) {
  const Tensor labels = first_listed(e, {"classlabels_ints"});
  const Tensor intercepts = listed(e, "intercepts");
  const int64_t count = intercepts ? intercepts.size() : labels.size();
  const Term scores = linear_scores(e, count);
  const Term table = as_constant(e, labels, DType::kI64);
  if (count > 1) {
    agreed_size(labels.size(), count, "the numbers of labels and of scores");
    const Term best = scores.apply(Op::ArgMax, {}, {{"axis", 1}, {"keepdims", 0}});
    e.result(table.apply(Op::Gather, {best}));
    e.result(transformed(e, scores, count));
    return;
  }
  // One score chooses between two classes by its sign.
  if (labels.size() != 2) fail("one score needs two labels, but there are {}", labels.size());
  if (post_transform(e) == "PROBIT") fail("PROBIT needs a score for each class");
  const Term side = scores.apply(Op::Greater, {scores.scalar(0)}).cast(DType::kI64).squeezed({1});
  e.result(table.apply(Op::Gather, {side}));
  e.result(post_transform(e) == "LOGISTIC"
               ? concat({scores.apply(Op::Neg), scores}, 1).apply(Op::Sigmoid)
               : concat({scores.scalar(1) - scores, scores}, 1));
}

void regress_linearly(Expansion& e) {
  const int64_t count = count_attribute(e.attributes(), "targets", 1);
  e.result(transformed(e, linear_scores(e, count), count));
}

void normalize_rows(Expansion& e) {
  const Term x = e.input(0);
  const std::string_view norm = choice(e.attributes(), "norm", {"MAX", "L1", "L2"});
  const Op reduction = norm == "MAX" ? Op::ReduceMax : norm == "L1" ? Op::ReduceL1 : Op::ReduceL2;
  const Term size = x.apply(reduction, {x.ints({-1})});
  e.result(x / where(is_equal(size, x.scalar(0)), x.scalar(1), size));
}

void scale_features(Expansion& e) {
  const Term x = e.input(0);
  const Term centred = x - by_feature(e, x, "offset");
  e.result(centred * by_feature(e, x, "scale"));
}

constexpr Definition kMlExpansions[] = {
    expanded(Op::MlArrayFeatureExtractor, extract_features, Role::kMovement),
    expanded(Op::MlBinarizer, binarize),
    expanded(Op::MlFeatureVectorizer, vectorize_features, Role::kMovement),
    expanded(Op::MlImputer, impute),
    expanded(Op::MlLabelEncoder, encode_labels),
    expanded(Op::MlLinearClassifier, classify_linearly),
    expanded(Op::MlLinearRegressor, regress_linearly),
    expanded(Op::MlNormalizer, normalize_rows),
    expanded(Op::MlOneHotEncoder, encode_one_hot),
    expanded(Op::MlScaler, scale_features),
};

}  // namespace

std::span<const Definition> ml_expansions() { return kMlExpansions; }

}  // namespace narrowcast::ops
