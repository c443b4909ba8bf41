#include "analysis/loss.h"

#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

#include "base/errors.h"

namespace narrowcast::analysis {
namespace {

// Each element is `size` or its negative.
Tensor random_signs(const Shape& shape, double size, Random& random) {
  Tensor signs = Tensor::empty(DType::kF64, shape);
  uint64_t bits = 0;
  for (int64_t i = 0; i < signs.size(); ++i, bits >>= 1) {
    if (i % 64 == 0) bits = random();
    signs.mutable_data<double>()[i] = size * (static_cast<double>(2 * (bits & 1)) - 1);
  }
  return signs;
}

// Calls `visit(first, length)` for each row along the last axis.
template <class Visit>
void for_each_row(const Tensor& tensor, const Visit& visit) {
  const int64_t length = tensor.rank() > 0 ? tensor.shape().back() : 1;
  for (int64_t first = 0; first < tensor.size(); first += length) visit(first, length);
}

// Rows of class scores, as distributions. Scores are logits, unless the reference's are
// probabilities already.
class Scores {
 public:
  explicit Scores(const Tensor& reference) {
    constexpr double kTolerance = 1e-3;
    const std::vector<double> scores = reference.to_vector<double>();
    are_logits_ = std::ranges::any_of(scores, [](double x) { return x < 0; });
    for_each_row(reference, [&](int64_t first, int64_t length) {
      const auto row = std::span(scores).subspan(first, length);
      are_logits_ |= std::abs(std::reduce(row.begin(), row.end()) - 1) > kTolerance;
    });
  }

  bool are_logits() const { return are_logits_; }

  // A little of the uniform distribution is mixed in, so that no probability is zero.
  std::vector<double> probabilities(const Tensor& scores) const {
    constexpr double kUniformShare = 1e-6;
    std::vector<double> all = scores.to_vector<double>();
    for_each_row(scores, [&](int64_t first, int64_t length) {
      const auto row = std::span(all).subspan(first, length);
      const double top = std::ranges::max(row);
      for (double& x : row) x = are_logits_ ? std::exp(x - top) : std::max(x, 0.0);
      const double scale = (1 - kUniformShare) / std::reduce(row.begin(), row.end());
      for (double& x : row) x = (x * scale) + (kUniformShare / static_cast<double>(length));
    });
    return all;
  }

 private:
  bool are_logits_;
};

// The mean over rows, in nats. Rows where the reference is NaN count as zero.
double kl_divergence(const Tensor& got, const Tensor& reference) {
  if (got.shape() != reference.shape()) return INFINITY;
  if (got.size() == 0) return 0;
  const Scores scores(reference);
  const std::vector<double> p = scores.probabilities(reference);
  const std::vector<double> q = scores.probabilities(got);
  double sum = 0;
  for (size_t i = 0; i < p.size(); ++i) sum += std::isnan(p[i]) ? 0 : p[i] * std::log(p[i] / q[i]);
  if (std::isnan(sum)) return INFINITY;
  return std::max(sum, 0.0) * static_cast<double>(got.shape().back()) /
         static_cast<double>(got.size());
}

// The divergence's Hessian is diag(1 / p) by probabilities, and diag(p) - p p' by logits.
Tensor kl_probe(const Tensor& reference, double samples, Random& random) {
  const Scores scores(reference);
  const std::vector<double> p = scores.probabilities(reference);
  const auto rows =
      static_cast<double>(reference.shape().slice(0, reference.rank() - 1).elements());
  Tensor probe = random_signs(reference.shape(), 1 / std::sqrt(2 * rows * samples), random);
  auto* g = probe.mutable_data<double>();
  for_each_row(reference, [&](int64_t first, int64_t length) {
    double sum = 0;
    for (int64_t i = first; i < first + length; ++i) sum += g[i] *= std::sqrt(p[i]);
    for (int64_t i = first; i < first + length; ++i) {
      g[i] = scores.are_logits() ? g[i] - (p[i] * sum) : (g[i] / p[i]) - sum;
      if (!std::isfinite(g[i])) g[i] = 0;
    }
  });
  return probe;
}

LossSums measure_outputs(std::string_view loss, Outputs got, Outputs reference) {
  LossSums sums{std::string(loss), std::vector<ErrorMeter>(reference.size())};
  for (size_t i = 0; i < reference.size(); ++i) sums.outputs[i].add(got[i], reference[i]);
  return sums;
}

class L2Loss final : public Loss {
 public:
  std::string_view name() const override { return "l2"; }
  bool is_predicted() const override { return true; }
};

// A count of changed rows has no gradient, so it ranks by the KL divergence.
class Top1Loss final : public Loss {
 public:
  std::string_view name() const override { return "top1"; }

  std::vector<double> surrogates(const LossSums& part, const LossSums& whole) const override {
    std::vector<double> by_output(whole.outputs.size());
    by_output[0] = part.smooth.numerator() / whole.smooth.denominator();
    return by_output;
  }

  std::vector<Tensor> probe(Outputs reference, const LossSums& whole,
                            Random& random) const override {
    std::vector<Tensor> probes(reference.size());
    probes[0] = kl_probe(reference[0], whole.smooth.denominator(), random);
    return probes;
  }

 private:
  void add(Outputs got, Outputs reference, LossSums& sums) const override {
    const Tensor& scores = reference[0];
    if (!is_float(scores.dtype()) || scores.rank() == 0 || scores.shape().back() < 2) {
      fail("top1 needs rows of two or more scores, but the first output is {} {}",
           name_of(got[0].dtype()), to_string(scores.shape()));
    }
    sums.mean.add(1 - top1_agreement(got[0], scores), 1);
    sums.smooth.add(kl_divergence(got[0], scores), 1);
  }
};

class FunctionLoss final : public Loss {
 public:
  explicit FunctionLoss(Metric function) : function_(std::move(function)) {}
  std::string_view name() const override { return "a function"; }
  const Loss& for_ranking() const override { return l2_; }

 private:
  void add(Outputs got, Outputs reference, LossSums& sums) const override {
    // A user's function may take its tensors for row-major, which a carried cache is not.
    const auto dense = [](Outputs outputs) {
      std::vector<Tensor> tensors(outputs.size());
      std::ranges::transform(outputs, tensors.begin(),
                             [](const Tensor& x) { return x.contiguous(); });
      return tensors;
    };
    const double error = function_(dense(got), dense(reference));
    // NaN in the outputs is a failure of the model, and not of the metric.
    if (error < 0 || (std::isnan(error) && std::isfinite(sums.l2_error())))
      fail("the metric gave {}; expected an error of zero or more", error);
    sums.mean.add(std::isnan(error) ? INFINITY : error, 1);
  }

  Metric function_;
  L2Loss l2_;
};

// What parse_metric returns: a Metric from which the loss can be got back.
struct BuiltInMetric {
  std::shared_ptr<const Loss> loss;

  double operator()(Outputs got, Outputs reference) const {
    return loss->measure(got, reference).error();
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
  mean.merge(other.mean);
  smooth.merge(other.smooth);
}

double LossSums::error(double deviations) const {
  if (mean.denominator() == 0) return l2_error(deviations);
  return mean.numerator(deviations) / mean.denominator();
}

double LossSums::l2_error(double deviations) const {
  double worst = 0;
  for (const ErrorMeter& output : outputs) worst = std::max(worst, output.error(deviations));
  return worst;
}

std::shared_ptr<const Loss> Loss::of(const Metric& metric, bool ranks_a_stream) {
  if (!metric) return std::make_shared<L2Loss>();
  const auto* built_in = metric.target<BuiltInMetric>();
  if (built_in && !ranks_a_stream) return built_in->loss;
  return std::make_shared<FunctionLoss>(metric);
}

LossSums Loss::measure(Outputs got, Outputs reference) const {
  LossSums sums = measure_outputs(name(), got, reference);
  add(got, reference, sums);
  return sums;
}

LossSums Loss::sizes(Outputs reference) const {
  LossSums sums = measure_outputs(name(), reference, reference);
  sums.smooth.add(0, 1);
  return sums;
}

std::vector<double> Loss::surrogates(const LossSums& part, const LossSums& whole) const {
  std::vector<double> by_output(part.outputs.size());
  for (size_t i = 0; i < by_output.size(); ++i) {
    const ErrorMeter& output = part.outputs[i];
    by_output[i] =
        std::pow(output.error() * output.reference_norm() / whole.outputs[i].reference_norm(), 2);
  }
  return by_output;
}

double Loss::surrogate(const LossSums& sums) const {
  const std::vector<double> by_output = surrogates(sums, sums);
  return std::reduce(by_output.begin(), by_output.end());
}

// The mean square of a random sign vector's product with an error is the error's squared norm.
std::vector<Tensor> Loss::probe(Outputs reference, const LossSums& whole, Random& random) const {
  std::vector<Tensor> probes(reference.size());
  for (size_t i = 0; i < probes.size(); ++i) {
    if (!is_float(reference[i].dtype()) || reference[i].size() == 0) continue;
    probes[i] = random_signs(reference[i].shape(), 1 / whole.outputs[i].reference_norm(), random);
    for_each_row(probes[i], [&](int64_t first, int64_t length) {
      if (length < kLongRow) return;
      const std::span row(probes[i].mutable_data<double>() + first, length);
      const double mean = std::reduce(row.begin(), row.end()) / static_cast<double>(length);
      for (double& sign : row) sign -= mean;
    });
  }
  return probes;
}

double top1_agreement(const Tensor& got, const Tensor& reference) {
  if (got.shape() != reference.shape()) return 0;
  if (got.size() == 0) return 1;
  const std::vector<double> a = got.to_vector<double>();
  const std::vector<double> b = reference.to_vector<double>();
  double agreeing_elements = 0;
  for_each_row(got, [&](int64_t first, int64_t length) {
    const std::span row(a.data() + first, length);
    const std::span expected(b.data() + first, length);
    if (std::ranges::none_of(row, [](double x) { return std::isnan(x); }) &&
        std::ranges::max_element(row) - row.begin() ==
            std::ranges::max_element(expected) - expected.begin()) {
      agreeing_elements += static_cast<double>(length);
    }
  });
  return agreeing_elements / static_cast<double>(got.size());
}

}  // namespace narrowcast::analysis

namespace narrowcast {

Metric parse_metric(std::string_view name) {
  using namespace analysis;
  const std::shared_ptr<const Loss> losses[] = {std::make_shared<L2Loss>(),
                                                std::make_shared<Top1Loss>()};
  if (name == losses[0]->name()) return {};
  std::vector<std::string_view> names;
  for (const auto& loss : losses) {
    if (loss->name() == name) return BuiltInMetric{loss};
    names.push_back(loss->name());
  }
  fail("there is no metric {}; expected {}", in_quotes(name), fmt::join(names, " or "));
}

}  // namespace narrowcast
