#include "harness/post_ops.h"

#include "base/errors.h"
#include "harness/words.h"

namespace narrowcast::harness {
namespace {

using Step = std::function<Term(TrialBuilder&, Term, DType)>;
using Parts = std::span<const std::string_view>;

template <Op Function>
Term plain(Term v, double, double) {
  return v.apply(Function);
}

template <Op Function>
Term with_alpha(Term v, double alpha, double) {
  return v.apply(Function, {}, {{"alpha", static_cast<float>(alpha)}});
}

struct Elementwise {
  std::string_view name;
  Term (*apply)(Term v, double alpha, double beta);
};

constexpr Elementwise kElementwise[] = {
    {"abs", plain<Op::Abs>},
    {"clip", ops::clamped},
    {"clip_v2", ops::clamped},
    {"elu", with_alpha<Op::Elu>},
    {"exp", plain<Op::Exp>},
    {"gelu_erf", plain<Op::Gelu>},
    {"gelu_tanh",
     [](Term v, double, double) { return v.apply(Op::Gelu, {}, {{"approximate", "tanh"}}); }},
    {"hardsigmoid", [](Term v, double a, double b) { return clamped(v * a + b, 0, 1); }},
    {"hardswish", [](Term v, double a, double b) { return v * clamped(v * a + b, 0, 1); }},
    {"linear", [](Term v, double a, double b) { return v * a + b; }},
    {"log", plain<Op::Log>},
    {"logistic", plain<Op::Sigmoid>},
    {"mish", [](Term v, double, double) { return v * v.apply(Op::Softplus).apply(Op::Tanh); }},
    {"pow", [](Term v, double a, double b) { return v.apply(Op::Pow, {v.scalar(b)}) * a; }},
    {"relu",
     [](Term v, double a, double b) {
       return a == 0 ? v.apply(Op::Relu) : with_alpha<Op::LeakyRelu>(v, a, b);
     }},
    {"round", plain<Op::Round>},
    {"soft_relu",
     [](Term v, double a, double) { return (v * a).apply(Op::Softplus) / v.scalar(a); }},
    {"sqrt", plain<Op::Sqrt>},
    {"square", [](Term v, double, double) { return v * v; }},
    {"swish", [](Term v, double a, double) { return v * (v * a).apply(Op::Sigmoid); }},
    {"tanh", plain<Op::Tanh>},
};

struct Binary {
  std::string_view name;
  Op op;
  bool negated = false;
};

constexpr Binary kBinary[] = {
    {"add", Op::Add}, {"sub", Op::Sub},        {"mul", Op::Mul},    {"div", Op::Div},
    {"min", Op::Min}, {"max", Op::Max},        {"eq", Op::Equal},   {"ne", Op::Equal, true},
    {"lt", Op::Less}, {"le", Op::LessOrEqual}, {"gt", Op::Greater}, {"ge", Op::GreaterOrEqual},
};

constexpr std::pair<std::string_view, int64_t> kMasks[] = {
    {"common", 0},     {"per_dim_0", 1}, {"per_oc", 2},    {"per_dim_1", 2},
    {"per_dim_01", 3}, {"per_dim_2", 4}, {"per_dim_3", 8}, {"per_tensor", -1},
};

double number_at(Parts parts, size_t index, double absent) {
  return index < parts.size() ? parse_number(parts[index]) : absent;
}

void expect_at_most(Parts parts, size_t count) {
  if (parts.size() > count) fail("it takes at most {} parameters", count);
}

void allow(Tolerance& tolerance, double absolute, double relative) {
  tolerance.absolute = std::max(tolerance.absolute, absolute);
  tolerance.relative = std::max(tolerance.relative, relative);
}

// Adds what the destination held before.
Step sum_step(Parts parts) {
  expect_at_most(parts, 3);
  const std::optional<DType> held =
      parts.size() > 2 ? std::optional(parse_type(parts[2])) : std::nullopt;
  return [held, scale = number_at(parts, 0, 1), zero = number_at(parts, 1, 0)](
             TrialBuilder& trial, Term v, DType dtype) {
    Term before =
        trial.input(held.value_or(dtype), v.shape().value_or(Shape{}), {}).cast(DType::kF32);
    if (zero != 0) before = before + -zero;
    allow(trial.tolerance(), 4e-6, 0);
    return v + (scale == 1 ? before : before * scale);
  };
}

Step elementwise_step(const Elementwise& function, Parts parts) {
  expect_at_most(parts, 2);
  return [&function, alpha = number_at(parts, 0, 0), beta = number_at(parts, 1, 0)](
             TrialBuilder& trial, Term v, DType) {
    allow(trial.tolerance(), 2e-5, 8e-6);
    trial.rules().rectifies = true;
    return function.apply(v, alpha, beta);
  };
}

Step binary_step(const Binary& function, Parts parts) {
  expect_at_most(parts, 3);
  if (parts.empty()) fail("it needs the type of its operand, as in add:f32");
  int64_t mask = 0;
  if (parts.size() > 1) {
    const auto* named = std::ranges::find(kMasks, lower_case(parts[1]),
                                          &std::pair<std::string_view, int64_t>::first);
    mask = named == std::end(kMasks)
               ? with_context("the mask", [&] { return parse_count(parts[1]); })
               : named->second;
  }
  const ops::Layout layout(parts.size() > 2 && parts[2] != "any" ? parts[2] : "x");
  return
      [&function, mask, layout, type = parse_type(parts[0])](TrialBuilder& trial, Term v, DType) {
        Shape shape = v.shape().value_or(Shape{});
        for (int64_t axis = 0; axis < shape.size(); ++axis) {
          if ((mask & (1 << axis)) == 0) shape[axis] = 1;
        }
        allow(trial.tolerance(), 4e-6, 1e-5);
        const Term result =
            v.apply(function.op, {trial.input(type, shape, {}, layout).cast(DType::kF32)});
        return (function.negated ? result.apply(Op::Not) : result).cast(DType::kF32);
      };
}

Step parse_step(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, ':');
  const Parts parameters = Parts(parts).subspan(1);
  const std::string kind = lower_case(parts[0]);
  const auto is_named = [&](std::string_view prefix, std::string_view name) {
    return kind == name || kind == std::string(prefix).append(name);
  };
  if (kind == "sum") return sum_step(parameters);
  for (const Elementwise& function : kElementwise) {
    if (is_named("eltwise_", function.name)) return elementwise_step(function, parameters);
  }
  for (const Binary& function : kBinary) {
    if (is_named("binary_", function.name)) return binary_step(function, parameters);
  }
  fail("expected sum, an elementwise function such as relu, or a binary one such as add:f32");
}

}  // namespace

PostOps::PostOps(std::string_view text) {
  if (text.empty()) return;
  for (const std::string_view step : split(text, '+')) {
    steps_.push_back(with_context(in_quotes(step), [&] { return parse_step(step); }));
  }
}

Term PostOps::apply(TrialBuilder& trial, Term value, DType dtype) const {
  trial.rules().stepwise |= !steps_.empty();
  for (const auto& step : steps_) value = step(trial, value.cast(DType::kF32), dtype);
  return value;
}

}  // namespace narrowcast::harness
