#include "planner/narrow.h"

#include <limits>
#include <numbers>

#include "cpu/compile.h"
#include "narrowcast/error.h"
#include "onnx_io/onnx_io.h"
#include "passes/passes.h"
#include "planner/search.h"
#include "planner/target.h"
#include "reference/reference.h"

namespace narrowcast::planner {
namespace {

// A plan that only just fits the samples it was chosen on misses the budget on new ones. This is
// the error to expect at worst on as many new samples: two standard errors of the difference
// between two sets.
double cautious(const analysis::ModelError& error) {
  constexpr double kLeastMargin = 1.1;
  return std::max(error.error_with_margin(2 * std::numbers::sqrt2), kLeastMargin * error.error());
}

ir::Module prepare(ir::Module module, DType dtype) {
  passes::run(module, {{"fold constants", passes::fold_constants}});
  if (dtype == DType::kI8) passes::run(module, {{"fold into convs", passes::fold_into_convs}});
  return module;
}

// The part of a node's arithmetic that a choice speeds up, across the runtimes that load the file.
double speed_share(Choice choice) {
  if (choice == Choice::kStatic8Bit) return 0.9;
  if (choice == Choice::kPerCall8Bit) return 0.8;
  return multiplies_narrow(choice) ? 1 : 0;
}

// A narrowed model can fail where the original does not, as when a NaN becomes an index.
template <class Measure>
double or_infinite(const Measure& measure) {
  try {
    return measure();
  } catch (const Error&) {
    return std::numeric_limits<double>::infinity();
  }
}

class Narrower {
 public:
  Narrower(const ir::Module& original, DType dtype, double budget, const Trials& trials,
           const Progress& progress)
      : module_(prepare(original, dtype)),
        calibration_(module_),
        budget_(budget),
        trials_(trials),
        progress_(progress) {
    trials.measure(*reference::compile_precise(module_), trials.fitting(), "calibrating",
                   &calibration_);
    target_ = dtype == DType::kI8 ? int8_target(module_, calibration_)
                                  : half_target(dtype, module_, calibration_);
    ir::for_each_node(module_.graph, [&](const ir::Node& node) {
      multiply_adds_ += statistics(node).multiply_adds;
      if (std::optional<Site> site = target_->survey(node)) sites_.push_back(std::move(*site));
    });
  }

  std::optional<Narrowed> run() {
    const Judges judges{[this](const Plan& plan) { return probe(plan); },
                        [this](const Plan& plan) { return fits(plan); },
                        [this](const Plan& plan) { return accepts(plan); }};
    const std::optional<Plan> plan = search(ladders(), budget_, judges, progress_);
    if (!plan) return std::nullopt;
    describe(*plan);
    return std::move(latest_);
  }

 private:
  const analysis::Statistics& statistics(const ir::Node& node) const {
    return calibration_[analysis::key_of(node)];
  }

  // A choice is worth the shares of the model's multiply-adds and of its bytes that it narrows,
  // and a little for the activations that it halves.
  std::vector<Ladder> ladders() const {
    double bytes = 1;
    double elements = 1;
    for (const Site& site : sites_) {
      bytes += std::max(site.saved_bytes, 0.0);
      elements += statistics(*site.node).elements;
    }
    std::vector<Ladder> ladders;
    for (const Site& site : sites_) {
      const analysis::Statistics& seen = statistics(*site.node);
      const double work =
          (seen.multiply_adds / (multiply_adds_ + 1)) + (0.05 * seen.elements / elements);
      Ladder& ladder = ladders.emplace_back();
      for (const Choice choice : site.choices) {
        ladder.push_back((speed_share(choice) * work) + (std::max(site.saved_bytes, 0.0) / bytes));
      }
    }
    return ladders;
  }

  Choice choice(const Plan& plan, size_t site) const {
    const std::vector<Choice>& choices = sites_[site].choices;
    return plan[site] < choices.size() ? choices[plan[site]] : Choice::kWide;
  }

  ir::Module apply(const Plan& plan) {
    Choices choices;
    for (size_t site = 0; site < sites_.size(); ++site) {
      choices[analysis::key_of(*sites_[site].node)] = choice(plan, site);
    }
    return target_->apply(choices);
  }

  std::unique_ptr<runtime::Program> stand_in(const Plan& plan) {
    return cpu::compile(apply(plan), Rounding::kEveryNode);
  }

  // As many of the hardest samples as a fixed amount of work allows.
  Trials::Subset choose_probes() {
    constexpr double kProbeMultiplyAdds = 1e10;
    const double each = (multiply_adds_ + 1) / static_cast<double>(trials_.fitting().size());
    const auto count = static_cast<size_t>(std::clamp(kProbeMultiplyAdds / each, 2.0, 24.0));
    try {
      return trials_.hardest(*stand_in(Plan(sites_.size(), 0)), count);
    } catch (const Error&) {
      return trials_.hardest(*cpu::compile(module_), count);
    }
  }

  double probe(const Plan& plan) {
    if (probes_.empty()) probes_ = choose_probes();
    const auto program = stand_in(plan);
    return or_infinite([&] { return cautious(trials_.measure(*program, probes_)); });
  }

  bool fits(const Plan& plan) {
    const auto program = stand_in(plan);
    return or_infinite([&] {
             return cautious(trials_.measure(*program, trials_.fitting(), "trying plans"));
           }) <= budget_;
  }

  bool accepts(const Plan& plan) {
    const std::string file = onnx_io::serialize(apply(plan));
    latest_ = {onnx_io::parse(file), std::ssize(file)};
    return or_infinite([&] {
             latest_.errors = measure_held_out(latest_.module, trials_);
             return latest_.errors.worst();
           }) <= budget_;
  }

  void describe(const Plan& plan) {
    for (size_t index = 0; index < sites_.size(); ++index) {
      const Site& site = sites_[index];
      const Choice chosen = choice(plan, index);
      const double share = statistics(*site.node).multiply_adds / std::max(multiply_adds_, 1.0);
      if (multiplies_narrow(chosen)) {
        latest_.narrow_share += share;
      } else if (plan[index] > 0 || !site.obstacle.empty()) {
        const ir::Node& node = *site.node;
        latest_.wide_nodes.push_back(
            {node.name.empty() ? module_.values[analysis::key_of(node)].name : node.name,
             std::string(name_of(node.op)),
             site.obstacle.empty() ? "the budget needs it" : site.obstacle,
             chosen == Choice::kWeightsOnly, share});
      }
    }
  }

  const ir::Module module_;
  analysis::Calibration calibration_;
  double budget_;
  const Trials& trials_;
  const Progress& progress_;
  std::unique_ptr<Target> target_;
  std::vector<Site> sites_;
  double multiply_adds_ = 0;
  Trials::Subset probes_;
  Narrowed latest_;
};

}  // namespace

ModeErrors measure_held_out(const ir::Module& module, const Trials& trials) {
  const auto error = [&](const runtime::Program& program) {
    return trials.measure(program, trials.held_out(), "checking held-out samples").error();
  };
  const double strict = error(*reference::compile_strict(module));
  return {strict, error(*cpu::compile(module))};
}

std::optional<Narrowed> narrow(const ir::Module& original, DType dtype, double budget,
                               const Trials& trials, const Progress& progress) {
  return Narrower(original, dtype, budget, trials, progress).run();
}

}  // namespace narrowcast::planner
