#include "analysis/loss.h"

#include <fmt/ranges.h>

#include <numeric>

#include "base/errors.h"

namespace narrowcast::analysis {
namespace {

constexpr std::string_view kL2 = "l2";

const Scorer* scorer_named(std::string_view name) {
  const auto found = std::ranges::find(scorers(), name, &Scorer::name);
  return found == scorers().end() ? nullptr : &*found;
}

// Wrong all over, yet within the range that a function may rely on.
Tensor spoiled(const Tensor& x) {
  std::vector<double> values = x.to_vector<double>();
  if (values.empty()) return x;
  std::ranges::rotate(values, values.begin() + 1);
  for (double& value : values) value *= is_float(x.dtype()) ? 0.5 : values.size() > 1 ? 1 : 0;
  return Tensor::of(x.shape(), values).contiguous(x.dtype());
}

// What parse_metric returns: a Metric from which the scorer can be got back.
struct BuiltInMetric {
  const Scorer* scorer;

  double operator()(Outputs got, Outputs reference) const {
    return Loss(*this).measure(got, reference).error();
  }
};

}  // namespace

void LossSums::merge(const LossSums& other) {
  if (other.loss.empty()) return;
  if (!loss.empty() && loss != other.loss) {
    fail("cannot merge errors that were measured by different metrics: {} and {}", printable(loss),
         printable(other.loss));
  }
  loss = other.loss;
  outputs.resize(std::max(outputs.size(), other.outputs.size()));
  for (size_t i = 0; i < other.outputs.size(); ++i) outputs[i].merge(other.outputs[i]);
  scores.resize(std::max(scores.size(), other.scores.size()));
  for (size_t i = 0; i < other.scores.size(); ++i) scores[i].merge(other.scores[i]);
}

void LossSums::adopt_parts(const LossSums& more) {
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i].adopt_parts(more.outputs[i]);
}

const Scorer* LossSums::scorer() const { return scorer_named(loss); }

Figure LossSums::figure(std::span<const Port> ports) const {
  const Scorer* metric = scorer();
  if (!metric && !scores.empty()) return {scores[0].loss.ratio(), "the metric's mean"};
  Figure worst;
  size_t worst_output = 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    Figure own = metric ? Figure{scores[i].loss.ratio(), std::string(metric->description)}
                        : outputs[i].figure();
    if (metric && metric->kind == Scorer::Kind::kRoot) own.error = std::sqrt(own.error);
    if (i > 0 && own.error <= worst.error) continue;
    worst = std::move(own);
    worst_output = i;
  }
  if (!ports.empty())
    worst.set_by = fmt::format("output {}: {}", in_quotes(ports[worst_output].name), worst.set_by);
  return worst;
}

bool LossSums::is_finite() const {
  return std::ranges::all_of(
      outputs, [](const OutputMeter& output) { return std::isfinite(output.figure().error); });
}

// NaN matches NaN, so an output of nothing else would let any model meet any budget.
void LossSums::check_reference(std::span<const Port> ports) const {
  if (std::ranges::all_of(outputs, &OutputMeter::is_empty))
    fail("every output is empty for these samples, so there is nothing to measure");
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].has_nothing_finite()) continue;
    fail("output {} is all NaN or infinite even in FP64, so there is nothing to measure against",
         in_quotes(ports[i].name));
  }
}

ModeErrors in_both_modes(const Figure& strict, const Figure& fast) {
  return {strict.error, fast.error, (fast.error > strict.error ? fast : strict).set_by};
}

void add_engine(std::string_view name, const Figure& figure, ModeErrors& errors) {
  if (figure.error > errors.worst()) errors.set_by = figure.set_by;
  if (errors.engine && figure.error <= *errors.engine) return;
  errors.engine = figure.error;
  errors.engine_name = name;
}

Loss::Loss(Metric metric) : metric_(std::move(metric)) {
  if (const auto* built_in = metric_.target<BuiltInMetric>()) {
    scorer_ = built_in->scorer;
    ranks_by_l2_ = false;
  }
}

Loss::Loss(Metric metric, const ir::Module& original, bool ranks_a_stream)
    : Loss(std::move(metric)) {
  selections_ = find_selections(original);
  const std::vector<bool> is_computed = find_computed_values(original);
  for (const ir::ValueId output : original.graph.outputs) computed_.push_back(is_computed[output]);
  ranks_a_stream_ = ranks_a_stream;
  ranks_by_l2_ |= ranks_a_stream;
}

double Loss::exponent() const {
  if (!metric_) return 0.5;
  if (ranks_by_l2_ || scorer_->kind == Scorer::Kind::kShare) return 0;
  return scorer_->kind == Scorer::Kind::kRoot ? 0.5 : 1;
}

Loss Loss::for_ranking() const {
  Loss cheaper = *this;
  if (ranks_by_l2_) {
    cheaper.metric_ = nullptr;
    cheaper.scorer_ = nullptr;
  }
  return cheaper;
}

void Loss::learn_outputs(Outputs reference) {
  if (!is_function() || ranks_a_stream_ || reference.size() < 2) return;
  responses_.resize(reference.size());
  const double unspoiled = try_function(reference, reference);
  for (size_t i = 0; i < reference.size(); ++i) {
    std::vector<Tensor> got(reference.begin(), reference.end());
    got[i] = spoiled(reference[i]);
    responses_[i] += std::abs(try_function(got, reference) - unspoiled);
  }
}

double Loss::weight_of(size_t output) const {
  // An output that seems unread still orders the nodes that reach no other.
  constexpr double kUnread = 1e-8;
  constexpr double kLeastRead = 1e-2;
  const double largest = responses_.empty() ? 0 : std::ranges::max(responses_);
  if (!(largest > 0) || !std::ranges::all_of(responses_, [](double x) { return std::isfinite(x); }))
    return 1;
  const double share = responses_[output] / largest;
  return share == 0 ? kUnread : std::max(share * share, kLeastRead);
}

LossSums Loss::measure(Outputs got, Outputs reference,
                       std::span<const AlignedOutput> aligned) const {
  LossSums sums{std::string(scorer_ ? scorer_->name : metric_ ? "a function" : kL2)};
  for (const AlignedOutput& output : aligned) sums.outputs.emplace_back(output);
  if (scorer_) {
    sums.scores = score(aligned, reference);
  } else if (metric_) {
    const double error = call_function(got, reference);
    // NaN in the outputs is a failure of the model, and not of the metric.
    if (error < 0 || (std::isnan(error) && sums.is_finite()))
      fail("the metric gave {}; expected an error of zero or more", error);
    sums.scores = {{.loss = {std::isnan(error) ? INFINITY : error, 1}}};
  }
  return sums;
}

LossSums Loss::measure_made_up(Outputs got, Outputs reference) const {
  if (!is_function()) return measure(got, reference);
  LossSums sums = for_ranking().measure(got, reference);
  const double rise = try_function(got, reference) - try_function(reference, reference);
  sums.scores = {{.loss = {std::isfinite(rise) ? std::max(rise, 0.0) : 1, 1}}};
  return sums;
}

bool Loss::is_scored(size_t output, const Tensor& reference) const {
  return (output == 0 || !scorer_->reads_first_only) && scorer_->suits(reference);
}

std::vector<Score> Loss::score(std::span<const AlignedOutput> outputs, Outputs reference) const {
  std::vector<Score> scores(reference.size());
  bool any = false;
  for (size_t i = 0; i < scores.size(); ++i) {
    if (!is_scored(i, reference[i])) continue;
    // A row that was lost or added is wholly wrong.
    const Term lost{outputs[i].unmatched.error, outputs[i].unmatched.error};
    scores[i] = {lost, lost};
    if (outputs[i].reference.size() > 0 || outputs[i].row_axis < 0)
      scores[i].merge(scorer_->score(outputs[i].got, outputs[i].reference));
    any = true;
  }
  if (!any && reference[0].size() > 0) {
    fail("{} needs {}, but the first output is {} {}", scorer_->name, scorer_->needs,
         is_float(reference[0].dtype()) ? "floats" : name_of(reference[0].dtype()),
         to_string(reference[0].shape()));
  }
  return scores;
}

double Loss::call_function(Outputs got, Outputs reference) const {
  // A user's function may take its tensors for row-major, which a carried cache is not.
  const auto dense = [](Outputs outputs) {
    std::vector<Tensor> tensors(outputs.size());
    std::ranges::transform(outputs, tensors.begin(),
                           [](const Tensor& x) { return x.contiguous(); });
    return tensors;
  };
  return metric_(dense(got), dense(reference));
}

double Loss::try_function(Outputs got, Outputs reference) const {
  try {
    const double error = call_function(got, reference);
    return std::isnan(error) ? INFINITY : std::max(error, 0.0);
  } catch (const std::exception&) {
    return INFINITY;  // It need only accept what the model can give.
  }
}

std::vector<double> Loss::surrogates(const LossSums& part, const LossSums& whole) const {
  std::vector<double> by_output(part.outputs.size());
  for (size_t i = 0; i < by_output.size(); ++i) {
    by_output[i] = ranks_by_l2_
                       ? weight_of(i) * part.outputs[i].surrogate(whole.outputs[i])
                       : Term{part.scores[i].smooth.error, whole.scores[i].smooth.size}.ratio();
  }
  return by_output;
}

double Loss::surrogate(const LossSums& sums) const {
  const std::vector<double> by_output = surrogates(sums, sums);
  return std::reduce(by_output.begin(), by_output.end());
}

std::vector<Tensor> Loss::probe(Outputs reference, const LossSums& whole, Random& random) const {
  std::vector<Tensor> probes(reference.size());
  for (size_t i = 0; i < probes.size(); ++i) {
    if (ranks_by_l2_) {
      probes[i] = whole.outputs[i].probe(reference[i], std::sqrt(weight_of(i)), random);
    } else if (is_scored(i, reference[i]) && whole.scores[i].smooth.size > 0) {
      std::vector<double> gradient = scorer_->probe(reference[i], random);
      for (double& x : gradient) x /= std::sqrt(whole.scores[i].smooth.size);
      probes[i] = Tensor::of(reference[i].shape(), gradient);
    }
  }
  return probes;
}

}  // namespace narrowcast::analysis

namespace narrowcast {

Metric parse_metric(std::string_view name) {
  using namespace analysis;
  if (name == kL2) return {};
  if (const Scorer* scorer = scorer_named(name)) return BuiltInMetric{scorer};
  std::vector<std::string_view> names{kL2};
  for (const Scorer& scorer : scorers()) names.push_back(scorer.name);
  fail("there is no metric {}; expected one of {}", in_quotes(name), fmt::join(names, ", "));
}

}  // namespace narrowcast
