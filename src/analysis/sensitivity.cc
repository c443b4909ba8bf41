#include "analysis/sensitivity.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "reference/adjoints.h"
#include "reference/map.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::analysis {
namespace {

using reference::Tape;

// One occurrence of a ranked value in one narrowed module.
struct RankedResult {
  size_t narrowed;
  ir::ValueId id;
  size_t occurrence;
  // The position of its value among the ranked values of all modules.
  size_t position;
};

struct LocalError {
  const Tape::View& view;
  size_t position;
  // In fp32, as a segment holds one for each narrowed module.
  Tensor difference;
};

// By the buffer that the reference lies in.
using LocalErrors = std::unordered_multimap<Tape::Index, LocalError>;

// A result belongs to the segment that made its buffer, which is where its adjoint is complete.
std::vector<std::vector<RankedResult>> ranked_results_by_segment(Trace& trace) {
  const Tape& tape = trace.tape();
  std::vector<std::vector<RankedResult>> by_segment(tape.segment_count());
  size_t position = 0;
  for (size_t narrowed = 0; narrowed < trace.modules().narrowed().size(); ++narrowed) {
    for (const ir::ValueId id : trace.modules().narrowed()[narrowed].ranked) {
      size_t count = 0;
      for (const auto& [view, entry] : tape.occurrences(id)) {
        const Tape::Index maker =
            view.buffer == Tape::kNoBuffer ? entry : tape.buffer(view.buffer).entry;
        by_segment[tape.segment_of(maker)].push_back({narrowed, id, count++, position});
      }
      ++position;
    }
  }
  return by_segment;
}

bool is_same_view(const Tensor& a, const Tensor& b) {
  return a.data() == b.data() && a.dtype() == b.dtype() && a.strides() == b.strides();
}

LocalErrors find_local_errors(Trace& trace, std::span<const RankedResult> results,
                              const LocalResultVisitor& visit) {
  Tape& tape = trace.tape();
  LocalErrors errors;
  for (const RankedResult& result : results) {
    const Tape::View& view = tape.occurrences(result.id)[result.occurrence].view;
    if (!visit && !tape.is_tracked(view)) continue;
    const Tensor local = trace.isolated(result.narrowed).local_result(result.id, result.occurrence);
    if (!local) continue;
    const Tensor expected = tape.load(view);
    if (visit) visit(result.id, local, expected);
    if (!tape.is_tracked(view) || is_same_view(local, expected)) continue;
    Tensor difference = reference::map_elements<double, 2>(
        std::array{&expected, &local}, DType::kF32, tape.pool(),
        [](double a, double b) { return static_cast<float>(b - a); });
    errors.emplace(view.buffer, LocalError{view, result.position, std::move(difference)});
  }
  return errors;
}

// The sum of the products that are finite.
double finite_dot(const double* a, const float* b, int64_t count) {
  double sum = std::transform_reduce(a, a + count, b, 0.0);
  if (std::isfinite(sum)) return sum;
  sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += std::isfinite(a[i] * b[i]) ? a[i] * b[i] : 0;
  return sum;
}

// What a local error changes a probe's product with the outputs by, to first order.
double response(const Tensor& adjoint, const Tensor& difference, ThreadPool& pool) {
  constexpr int64_t kBlock = 512;
  constexpr int64_t kChunk = 64 * kBlock;
  const Dims order = memory_order(difference);
  const Reader gradients(permuted(adjoint, order));
  std::vector<double> sums((difference.size() + kChunk - 1) / kChunk);
  pool.run(std::ssize(sums), kChunk / 2, [&](int64_t chunk, int) {
    double scratch[kBlock];
    const int64_t end = std::min((chunk + 1) * kChunk, difference.size());
    for (int64_t first = chunk * kChunk; first < end; first += kBlock) {
      const int64_t count = std::min(kBlock, end - first);
      sums[chunk] += finite_dot(gradients.read(first, count, scratch),
                                difference.data<float>() + first, count);
    }
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace

// NOLINTNEXTLINE(*-random-generator-seed): the probes are to be the same every time.
Objective::Objective(const Loss& loss, LossSums sizes)
    : loss_(loss.for_ranking()), sizes_(std::move(sizes)), gains_(sizes_.outputs.size(), 1) {}

double Objective::measure(Outputs got, Outputs reference) const {
  const std::vector<double> by_output = loss_.surrogates(loss_.measure(got, reference), sizes_);
  double sum = 0;
  for (size_t i = 0; i < by_output.size(); ++i) sum += gains_[i] * gains_[i] * by_output[i];
  return std::min(sum, kWorstSensitivity);
}

std::vector<Tensor> Objective::probe(Outputs reference) {
  std::vector<Tensor> probes = loss_.probe(reference, sizes_, random_);
  for (size_t i = 0; i < probes.size(); ++i) {
    if (gains_[i] == 1) continue;
    for (double& x : std::span(probes[i].mutable_data<double>(), probes[i].size())) x *= gains_[i];
  }
  return probes;
}

Sensitivities estimate_sensitivities(Trace& trace, Objective& objective, int probes,
                                     const LocalResultVisitor& visit) {
  Tape& tape = trace.tape();
  const std::vector<TracedModules::Narrowed>& modules = trace.modules().narrowed();
  size_t ranked_values = 0;
  for (const auto& module : modules) ranked_values += module.ranked.size();
  // By probe and position. The iterations of a Loop add up before they are squared.
  std::vector responses(probes, std::vector<double>(ranked_values));

  // Only the adjoints that cross into earlier segments are held for all probes at once.
  std::vector<reference::Adjoints> adjoints;
  adjoints.reserve(probes);
  const auto by_segment = ranked_results_by_segment(trace);
  for (size_t segment = tape.segment_count(); segment-- > 0;) {
    tape.focus(segment);
    const LocalErrors errors = find_local_errors(trace, by_segment[segment], visit);
    for (int probe = 0; probe < probes; ++probe) {
      if (std::ssize(adjoints) == probe)
        adjoints.emplace_back(tape, objective.probe(tape.outputs()));
      adjoints[probe].propagate(segment, [&](Tape::Index buffer, const Tensor& adjoint) {
        for (auto [next, end] = errors.equal_range(buffer); next != end; ++next) {
          const auto& [view, position, difference] = next->second;
          responses[probe][position] += response(view.of(adjoint), difference, tape.pool());
        }
      });
      adjoints[probe].limit_memory(tape.allowance() / probes);
    }
  }

  Sensitivities sensitivities(modules.size(), std::vector<double>(trace.modules().value_count()));
  size_t position = 0;
  for (size_t narrowed = 0; narrowed < modules.size(); ++narrowed) {
    for (const ir::ValueId id : modules[narrowed].ranked) {
      for (const std::vector<double>& of_probe : responses)
        sensitivities[narrowed][id] += of_probe[position] * of_probe[position] / probes;
      ++position;
    }
  }
  return sensitivities;
}

void check_estimates(std::span<double> estimates, Checking checking,
                     FunctionRef<double(size_t, size_t)> measure) {
  constexpr size_t kParts = 4;
  struct Group {
    size_t first;
    size_t count;
    double measured;
    double excess;
  };
  std::vector<Group> underestimated;
  const auto check = [&](size_t first, size_t count) {
    --checking.most_measurements;
    const double measured = std::min(measure(first, count), kWorstSensitivity);
    const std::span group = estimates.subspan(first, count);
    const double expected = std::reduce(group.begin(), group.end());
    if (measured > checking.tolerance * expected)
      underestimated.push_back({first, count, measured, measured - expected});
  };
  if (!estimates.empty()) check(0, estimates.size());
  while (!underestimated.empty()) {
    const auto [first, count, measured, excess] = underestimated.back();
    underestimated.pop_back();
    if (count == 1 || measured <= checking.negligible || checking.most_measurements <= 0) {
      for (double& estimate : estimates.subspan(first, count))
        estimate += excess / static_cast<double>(count);
      continue;
    }
    const size_t others = underestimated.size();
    const size_t parts = std::min(count, kParts);
    for (size_t part = 0; part < parts; ++part) {
      const size_t start = count * part / parts;
      check(first + start, (count * (part + 1) / parts) - start);
    }
    std::ranges::stable_sort(std::span(underestimated).subspan(others), {}, &Group::excess);
  }
}

}  // namespace narrowcast::analysis
