#include "search/search_space.h"

#include "reference/reference.h"
#include "search/larger_inputs.h"

namespace narrowcast::search {
namespace {

analysis::Calibration calibration_for(const Target& target, const ir::Module& module,
                                      const SampleSplit& split, analysis::Calibration calibration) {
  if (target.half_arithmetic() == DType::kF16) allow_for_larger_inputs(module, split, calibration);
  return calibration;
}

}  // namespace

SearchSpace::SearchSpace(ir::Module module, const Target& target, const Request& request,
                         const SampleSplit& split, SampleSplit::Values values)
    : source_(std::move(module)),
      decoded_(decoded(source_, target, request)),
      module_(decoded_.module),
      target_(target),
      split_(split),
      seen_(split.calibrate(module_, values)),
      calibration_(calibration_for(target, module_, split, seen_)),
      quantizer_(
          module_, seen_, [this]() -> const analysis::ProductInputs& { return product_inputs(); },
          split.pool()),
      groups_(find_groups({module_, calibration_}, decoded_.stored, target, request)) {}

const analysis::ProductInputs& SearchSpace::product_inputs() {
  if (product_inputs_) return *product_inputs_;
  const bool may_clip = std::ranges::any_of(groups_, [](const NodeGroup& group) {
    return std::ranges::any_of(group.candidates,
                               [](const Recipe& r) { return r.transforms.clipping; });
  });
  analysis::ProductInputs& inputs =
      product_inputs_.emplace(module_, seen_, split_.pool(), may_clip);
  split_.observe(*reference::compile_precise(module_, reference::Sums::kSingle),
                 split_.for_repairs(), "studying inputs", inputs);
  return inputs;
}

bool SearchSpace::is_always_narrow() const {
  return std::ranges::any_of(
      groups_, [](const NodeGroup& group) { return !group.members[0].offer.fallback.is_wide(); });
}

Assignments SearchSpace::completed(Assignments assignments) const {
  target_.complete({module_, calibration_}, assignments);
  return assignments;
}

ir::Module SearchSpace::quantized(Assignments assignments) {
  return quantizer_.apply(source_, completed(std::move(assignments)));
}

std::unique_ptr<runtime::Program> SearchSpace::simulation(const Plan& plan) {
  return backend_of(target_).simulate_strict(with_scores(make(plan), split_.decisions()));
}

Measurement SearchSpace::measure(const Plan& plan, double budget) {
  // If a quarter of the samples have twice the budget's error, the others cannot make up for it.
  constexpr double kHopeless = 2;
  std::vector<Recipe> recipes(plan.size());
  for (size_t i = 0; i < plan.size(); ++i) {
    if (plan[i] < groups_[i].candidates.size()) recipes[i] = groups_[i].candidates[plan[i]];
  }
  if (const auto found = measured_.find(recipes); found != measured_.end()) return found->second;
  const bool is_repaired = std::ranges::any_of(recipes, &Recipe::is_repaired);
  const ir::Module module = with_scores(make(plan), split_.decisions());
  Measurement worst = split_.measure_fit(*backend_of(target_).simulate_strict(module), is_repaired,
                                         kHopeless * budget);
  for (const OtherEngine& engine : target_.engines()) {
    if (worst.upper_bound > budget) break;
    const auto program = try_to_load(engine, module);
    const Measurement there = program
                                  ? split_.measure_fit(*program, is_repaired, kHopeless * budget)
                                  : Measurement{INFINITY, INFINITY, INFINITY, INFINITY};
    if (!(there.upper_bound <= worst.upper_bound)) worst = there;
  }
  return measured_[recipes] = worst;
}

}  // namespace narrowcast::search
