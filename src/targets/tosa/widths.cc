#include "targets/tosa/widths.h"

#include <fmt/format.h>

#include <numeric>

#include "backends/cpu/compile.h"
#include "reference/reference.h"
#include "targets/tosa/graph.h"

namespace narrowcast::targets {
namespace {

using integer::BufferId;
using integer::Codes;
using integer::Layer;
using Widths = std::vector<int>;

// The float model, with some of its values rounded to codes.
class PartlyRounded final : public runtime::Program {
 public:
  PartlyRounded(const runtime::Program& model, std::map<ir::ValueId, integer::Codes> rounded)
      : model_(model), rounded_(std::move(rounded)) {}

  std::vector<Tensor> run(std::span<const Tensor> inputs, ThreadPool& pool,
                          runtime::Observer* /*observer*/) const override {
    Rounder rounder(rounded_);
    return model_.run(inputs, pool, &rounder);
  }

 private:
  struct Rounder final : runtime::Observer {
    explicit Rounder(const std::map<ir::ValueId, integer::Codes>& all) : rounded(all) {}

    void on_value(ir::ValueId id, Tensor& tensor) override {
      const auto found = rounded.find(id);
      if (found == rounded.end() || !is_float(tensor.dtype())) return;
      std::vector<double> values = tensor.to_vector<double>();
      for (double& value : values) value = found->second.real_of(found->second.code_of(value));
      tensor = Tensor::of(tensor.shape(), values).contiguous(tensor.dtype());
    }

    const std::map<ir::ValueId, integer::Codes>& rounded;
  };

  const runtime::Program& model_;
  std::map<ir::ValueId, integer::Codes> rounded_;
};

class WidthSearch {
 public:
  WidthSearch(const ir::Module& module, const integer::Network& network,
              const integer::Ranges& ranges, const search::SampleSplit& split,
              const WidthRequest& request)
      : module_(module),
        network_(network),
        ranges_(ranges),
        split_(split),
        request_(request),
        narrowest_(ranges.families.size(), 16),
        costs_(ranges.families.size()) {
    // Widening costs memory everywhere, and on an NPU it doubles the time of the readers.
    constexpr double kMultiplyAddsPerByte = 32;
    for (const Layer& layer : network.layers) {
      narrowest_[family(layer.output)] = 8;
      costs_[family(layer.output)] +=
          kMultiplyAddsPerByte * static_cast<double>(network.buffers[layer.output].size());
      if (!layer.inputs.empty())
        costs_[family(layer.inputs[0])] += static_cast<double>(network.multiply_adds(layer));
    }
    for (BufferId id = 0; id < network.buffers.size(); ++id) {
      if (request.is_pinned[id]) narrowest_[family(id)] = 16;
    }
    for (size_t family = 0; family < narrowest_.size(); ++family) {
      if (narrowest_[family] == 8) choices_.push_back(family);
    }
  }

  std::variant<FoundPlan, std::string> run() {
    if (!search_among(choices_)) return complaint("even with 16-bit activations", choices_);
    if (fits(widths_)) return std::move(found_);
    const std::vector<size_t> affordable = affordable_choices();
    // Fewer wide buffers may happen to pack worse.
    must_fit_ = true;
    if (search_among(affordable)) return std::move(found_);
    return complaint("with as many 16-bit activations as the memory allows", affordable);
  }

 private:
  size_t family(BufferId buffer) const { return ranges_.family_of[buffer]; }
  bool fits(const Widths& widths) const { return request_.fits(choose_codes(ranges_, widths)); }

  Widths widths_of(const std::vector<size_t>& choices, const search::Plan& plan) const {
    Widths widths = narrowest_;
    for (size_t i = 0; i < choices.size(); ++i) widths[choices[i]] = plan[i] == 0 ? 8 : 16;
    return widths;
  }

  integer::Plan plan_of(const Widths& widths) const {
    return make_plan(network_, ranges_, widths, split_.pool());
  }

  search::Measurement measure(const Widths& widths) {
    const auto [entry, is_new] = measured_.try_emplace(widths);
    if (is_new)
      entry->second = split_.measure_fit(*cpu::compile(as_module(plan_of(widths))), true, INFINITY);
    return entry->second;
  }

  bool accepts(const Widths& widths) {
    const search::Measurement fit = measure(widths);
    if (!(fit.upper_bound <= request_.budget) || (must_fit_ && !fits(widths))) return false;
    widths_ = widths;
    found_.plan = plan_of(widths);
    const ir::Module module = as_module(found_.plan);
    const analysis::Figure strict = split_.judge(*reference::compile_strict(module));
    found_.errors = analysis::in_both_modes(strict, split_.judge(*cpu::compile(module)));
    found_.margin = fit.error > 0 ? fit.upper_bound / fit.error : 1;
    return found_.errors.worst() <= request_.budget;
  }

  // By family: the harm of its 8-bit codes alone. These models are small enough to run for each.
  const std::vector<double>& sensitivities() {
    if (!sensitivities_.empty()) return sensitivities_;
    constexpr double kMultiplyAddsToSpend = 5e10;
    const double each = split_.multiply_adds() * static_cast<double>(choices_.size());
    const auto samples =
        static_cast<size_t>(std::clamp(kMultiplyAddsToSpend / (each + 1), 3.0, 64.0));
    const search::SampleSplit::Subset checked = split_.for_ranking(samples).checked;
    const auto model = reference::compile_precise(module_, reference::Sums::kSingle);
    const std::vector<Codes> codes = choose_codes(ranges_, narrowest_);
    sensitivities_.resize(narrowest_.size());
    for (size_t done = 0; done < choices_.size(); ++done) {
      split_.progress()("ranking nodes", done, choices_.size());
      std::map<ir::ValueId, Codes> rounded;
      for (const Layer& layer : network_.layers) {
        const ir::ValueId value = network_.buffers[layer.output].ranged_like;
        if (value != ir::kAbsent && family(layer.output) == choices_[done])
          rounded[value] = codes[layer.output];
      }
      const double harm = split_.surrogate(PartlyRounded(*model, rounded), checked);
      sensitivities_[choices_[done]] = std::min(harm, 1e6);
    }
    return sensitivities_;
  }

  bool search_among(const std::vector<size_t>& choices) {
    const double total = std::reduce(costs_.begin(), costs_.end());
    std::vector<search::Gains> gains;
    gains.reserve(choices.size());
    for (const size_t family : choices) gains.push_back({costs_[family] / total});
    const auto rank = [&] {
      search::Sensitivities ranked;
      for (const size_t family : choices) ranked.push_back({sensitivities()[family]});
      return ranked;
    };
    return search::search(
               gains, request_.budget,
               {rank, [&](const search::Plan& plan) { return measure(widths_of(choices, plan)); },
                [&](const search::Plan& plan) { return accepts(widths_of(choices, plan)); },
                split_.loss().exponent(), true})
        .has_value();
  }

  // The families that can all be wide at once, the most worthwhile first.
  std::vector<size_t> affordable_choices() {
    std::vector<size_t> order = choices_;
    std::ranges::stable_sort(order, std::greater{}, [&](size_t family) {
      return sensitivities()[family] / costs_[family];
    });
    Widths widths = narrowest_;
    std::vector<size_t> affordable;
    for (const size_t family : order) {
      widths[family] = 16;
      if (fits(widths)) {
        affordable.push_back(family);
      } else {
        widths[family] = 8;
      }
    }
    return affordable;
  }

  std::string complaint(std::string_view condition, const std::vector<size_t>& choices) {
    const search::Measurement widest = measure(widths_of(choices, search::Plan(choices.size(), 1)));
    if (std::isinf(widest.error))
      return fmt::format("{} some values are too far apart for one scale", condition);
    const bool failed_later = widest.upper_bound <= request_.budget;
    return fmt::format(
        "{} the error is {:.3g}%{}, and the budget is {:g}%", condition,
        100 * (failed_later ? found_.errors.worst() : widest.error),
        failed_later ? " on the held-out samples"
                     : fmt::format(", or up to {:.3g}% on new samples", 100 * widest.upper_bound),
        100 * request_.budget);
  }

  const ir::Module& module_;
  const integer::Network& network_;
  const integer::Ranges& ranges_;
  const search::SampleSplit& split_;
  const WidthRequest& request_;
  /// These three are by family. One that has only constants is always wide.
  Widths narrowest_;
  std::vector<double> costs_;
  std::vector<double> sensitivities_;
  std::vector<size_t> choices_;
  std::map<Widths, search::Measurement> measured_;
  bool must_fit_ = false;
  /// Of the last plan that was judged on the held-out samples.
  Widths widths_;
  FoundPlan found_;
};

}  // namespace

std::variant<FoundPlan, std::string> choose_widths(const ir::Module& module,
                                                   const integer::Network& network,
                                                   const integer::Ranges& ranges,
                                                   const search::SampleSplit& split,
                                                   const WidthRequest& request) {
  return WidthSearch(module, network, ranges, split, request).run();
}

}  // namespace narrowcast::targets
