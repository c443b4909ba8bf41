#include "harness/driver.h"
#include "harness/post_ops.h"
#include "harness/words.h"
#include "ops/general_reduction.h"

namespace narrowcast::harness {
namespace {

using Algorithm = ops::GeneralReduction::Algorithm;

constexpr Driver::Option kReductionOptions[] = {
    {"sdt", "f32"}, {"ddt", "f32"}, {"stag", "abx"}, {"dtag", "any"},
    {"alg", "sum"}, {"p", "1"},     {"eps", "0"},    {"attr-post-ops", ""},
};

struct Reduction {
  DType source;
  DType destination;
  ops::Layout source_layout;
  ops::Layout destination_layout;
  ops::GeneralReduction reduction;
  PostOps post_ops;
  std::vector<Shape> shapes;

  Dims axes() const {
    const Shape& from = shapes[0];
    if (shapes[1].size() > from.size()) fail("the destination has more axes than the source");
    const Shape to = shapes[1] + Shape::filled(from.size() - shapes[1].size(), 1);
    Dims reduced;
    for (int64_t axis = 0; axis < from.size(); ++axis) {
      if (to[axis] == from[axis]) continue;
      if (to[axis] != 1)
        fail("axis {} goes from {} to {}; expected {} or 1", axis, from[axis], to[axis],
             from[axis]);
      reduced.push_back(axis);
    }
    if (reduced.empty()) fail("no axis is reduced");
    return reduced;
  }

  // Makes the input sparse enough that each reduction is exact and fits the result's type.
  Fill fill(double length) const {
    const bool real = is_float(source);
    const bool signs = destination != DType::kU8;
    const bool small = source == DType::kF16 || destination == DType::kF16;
    if (reduction.algorithm == Algorithm::kMax || reduction.algorithm == Algorithm::kMin) {
      return {.most = is_byte(source) || is_byte(destination) ? 127 : 1000, .signs = signs};
    }
    if (reduction.algorithm == Algorithm::kMul) {
      const double count = is_byte(destination) ? 3 : small || !real ? 10 : 30;
      return {.most = real && small ? 1 : 3,
              .signs = signs,
              .density = count / length,
              .neutral = 1,
              .powers = real};
    }
    const bool mean = reduction.algorithm == Algorithm::kMean;
    if (is_byte(destination) && !mean) return {.most = 9, .signs = signs, .density = 10 / length};
    return {.most = small  ? 8
                    : real ? 16
                           : 50,
            .signs = signs,
            .density = (small ? 1000 : 10000) / length,
            .offset = mean ? 1.0 : 0.0};
  }

  Trial operator()() const {
    const Dims reduced = axes();
    const int64_t rank = shapes[0].size();
    std::optional<std::string> obstacle =
        source == DType::kNone ? std::nullopt : reduction.obstacle(source);
    if (!source_layout.fits(rank) || !destination_layout.fits(rank))
      obstacle = "a tag has another rank";
    if (obstacle) throw Refusal(KernelResult::State::kSkipped, "Invalid case: " + *obstacle);
    double length = 1;
    for (const int64_t axis : reduced) length *= static_cast<double>(shapes[0][axis]);

    TrialBuilder trial;
    if (reduction.is_norm()) trial.tolerance().epsilons = 5;
    const Term x = trial.input(source, shapes[0], fill(length), source_layout);
    trial.output(post_ops.apply(trial, reduction.apply(x, reduced), destination), destination,
                 destination_layout);
    return trial.finish(static_cast<double>(shapes[0].elements()));
  }
};

Algorithm parse_algorithm(std::string_view text) {
  constexpr std::string_view kPrefix = "reduction_";
  const std::string name = lower_case(text);
  return ops::GeneralReduction::algorithm_named(
      name.substr(name.starts_with(kPrefix) ? kPrefix.size() : 0));
}

Recipe parse_reduction(const Setting& setting) {
  const auto layout = [](std::string_view tag) { return ops::Layout(tag); };
  return Reduction{
      setting.option("sdt", parse_type),
      setting.option("ddt", parse_type),
      setting.option("stag", layout),
      setting.option(setting.options.at("dtag") == "any" ? "stag" : "dtag", layout),
      {setting.option("alg", parse_algorithm), setting.option("p", parse_number),
       setting.option("eps", parse_number)},
      setting.option("attr-post-ops", [](std::string_view text) { return PostOps(text); }),
      parse_shapes(setting.descriptor, 2, 2)};
}

std::string reduction_self_test() {
  const std::string shapes = " 7x131:7x1 67x2100:1x2100 5x19x3x11:1x19x1x11 ";
  return "--stag=abx,axb --alg=sum,mul,mean,max,min --sdt=f32,f16,bf16,s32,s8,u8" + shapes +
         "--sdt=f32,bf16 --p=1,2,2.5 --eps=0.5 --alg=norm_lp_max,norm_lp_power_p_sum" + shapes +
         "--reset --alg=sum,max 300007:1 100003x3:1x3 "
         "--stag=aBx16b --ddt=f32,f16,bf16,s32,s8,u8 "
         "--attr-post-ops=,sum+linear:2:1+add:f32:per_oc 3x21x9:3x21x1";
}

}  // namespace

Driver reduction_driver() {
  return {"reduction", kReductionOptions, parse_reduction, reduction_self_test};
}

}  // namespace narrowcast::harness
