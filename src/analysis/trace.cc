#include "analysis/trace.h"

#include <cmath>
#include <numeric>
#include <set>

#include "analysis/error_meter.h"
#include "narrowcast/error.h"
#include "reference/map.h"
#include "tensor/reader.h"

namespace narrowcast::analysis {
namespace {

using ir::ValueId;

// Occurrence `index` of `id`, if there is one of the shape of `like`.
const Tensor* find_alike(const Values& values, ValueId id, size_t index, const Tensor& like) {
  const auto found = values.find(id);
  if (found == values.end() || index >= found->second.size()) return nullptr;
  const Tensor& tensor = found->second[index];
  return tensor.shape() == like.shape() && is_float(tensor.dtype()) == is_float(like.dtype())
             ? &tensor
             : nullptr;
}

template <class Function>
class ValueWatcher final : public runtime::Observer {
 public:
  explicit ValueWatcher(Function function) : function_(std::move(function)) {}
  void on_value(ValueId id, Tensor& tensor) override { function_(id, tensor); }

 private:
  Function function_;
};

// The sum of adjoint * (got - reference), over the elements where that is finite.
double response(const Tensor& adjoint, const Tensor& got, const Tensor& reference) {
  constexpr int64_t kBlock = 512;
  const std::array readers{Reader(adjoint), Reader(got), Reader(reference)};
  double scratch[3][kBlock];
  double sum = 0;
  for (int64_t first = 0; first < got.size(); first += kBlock) {
    const int64_t count = std::min(kBlock, got.size() - first);
    const double* g = readers[0].read(first, count, scratch[0]);
    const double* a = readers[1].read(first, count, scratch[1]);
    const double* b = readers[2].read(first, count, scratch[2]);
    for (int64_t i = 0; i < count; ++i) {
      const double term = g[i] * (a[i] - b[i]);
      if (std::isfinite(term)) sum += term;
    }
  }
  return sum;
}

}  // namespace

void Trace::Recorder::on_value(ValueId id, Tensor& tensor) {
  if (std::cmp_less(id, count)) values[id].push_back(tensor);
}

// NOLINTNEXTLINE(*-random-generator-seed): the same probes make a conversion repeatable.
Trace::Trace(const runtime::Program& precise, size_t user_values, std::vector<Tensor> inputs,
             ThreadPool& pool)
    : precise_(precise), inputs_(std::move(inputs)), pool_(pool), recorder_(user_values) {
  precise.run(inputs_, pool, &recorder_);
}

Values Trace::run(const runtime::Program& narrowed, const Pairing& pairing,
                  std::span<const Tensor> inputs, bool isolated) const {
  Values seen;
  ValueWatcher watcher([&](ValueId id, Tensor& tensor) {
    if (std::cmp_greater_equal(id, pairing.size()) || pairing[id] == ir::kAbsent) return;
    std::vector<Tensor>& own = seen[pairing[id]];
    const Tensor* reference = find_alike(values(), pairing[id], own.size(), tensor);
    own.push_back(tensor);
    if (isolated && reference) tensor = reference->contiguous(tensor.dtype());
  });
  try {
    narrowed.run(inputs, pool_, &watcher);
  } catch (const Error&) {
    return seen;
  }
  return seen;
}

std::vector<std::vector<double>> Trace::estimate(std::span<const Values> isolated,
                                                 FunctionRef<std::vector<Tensor>()> seeds,
                                                 int probes) {
  std::vector harms(isolated.size(), std::vector<double>(recorder_.count));
  ir::ValueIds ids;
  for (const auto& [id, tensors] : values()) ids.push_back(id);
  for (int probe = 0; probe < probes; ++probe) {
    recorder_.propagate(seeds(), pool_);
    pool_.run(std::ssize(ids), 1000, [&](int64_t task, int) {
      const ValueId id = ids[task];
      const std::vector<Tensor>& references = values().at(id);
      for (size_t variant = 0; variant < isolated.size(); ++variant) {
        double total = 0;
        for (size_t i = 0; i < references.size(); ++i) {
          const Tensor* got = find_alike(isolated[variant], id, i, references[i]);
          const Tensor adjoint = got ? recorder_.adjoint_of(references[i]) : Tensor{};
          if (adjoint) total += response(adjoint, *got, references[i]);
        }
        harms[variant][id] += total * total / probes;
      }
    });
  }
  return harms;
}

std::vector<Tensor> Trace::replay(const Values& isolated, std::span<const ValueId> chosen) const {
  std::map<ValueId, size_t> occurrences;
  for (const ValueId id : chosen) occurrences[id] = 0;
  ValueWatcher watcher([&](ValueId id, Tensor& tensor) {
    const auto found = occurrences.find(id);
    if (found == occurrences.end()) return;
    const Tensor* own = find_alike(isolated, id, found->second, tensor);
    const Tensor* reference = find_alike(values(), id, found->second++, tensor);
    if (!own || !reference) return;
    // The node's own result, plus whatever has come from upstream.
    tensor = reference::map_elements<double, 3>(
        std::array<const Tensor*, 3>{&tensor, reference, own}, tensor.dtype(), pool_,
        [](double now, double was, double alone) {
          if (now == was) return alone;
          // Rounding would not bring a zero from upstream back to life.
          return alone == was || now == 0 ? now : alone + (now - was);
        });
  });
  return precise_.run(inputs_, pool_, &watcher);
}

}  // namespace narrowcast::analysis
