#include "language/convert/importance.h"

#include "analysis/scores.h"
#include "base/arithmetic.h"
#include "language/convert/passages.h"
#include "language/ports.h"
#include "reference/adjoints.h"
#include "reference/reference.h"
#include "tensor/views.h"

namespace narrowcast::language {
namespace {

constexpr int64_t kTracedAtOnce = 256;

std::vector<Tokens> passages_to_trace(std::span<const Tokens> passages) {
  constexpr int64_t kTracedTokens = 1536;
  std::vector<Tokens> starts;
  for (const Tokens& passage : passages)
    starts.emplace_back(passage.begin(),
                        passage.begin() + std::min(kTracedAtOnce, std::ssize(passage)));
  const size_t every = divide_up(count_tokens(starts), kTracedTokens);
  std::vector<Tokens> chosen;
  for (size_t i = 0; i < starts.size(); i += every) chosen.push_back(starts[i]);
  return chosen;
}

// Zero for padding.
Tensor probe_logits(const Tensor& logits, std::span<const Tokens> batch, analysis::Random& random) {
  Tensor probe = Tensor::zeros(DType::kF64, logits.shape());
  for (int64_t text = 0; text < std::ssize(batch); ++text) {
    for (int64_t token = 0; token < std::ssize(batch[text]); ++token) {
      const auto row_in = [&](const Tensor& x) { return selected(selected(x, 0, text), 0, token); };
      std::ranges::copy(analysis::kl_probe(row_in(logits), random),
                        row_in(probe).mutable_data<double>());
    }
  }
  return probe;
}

void add_squares(const Tensor& gradient, double weight, std::vector<double>& sums) {
  const Tensor dense = gradient.contiguous(DType::kF64);
  for (int64_t first = 0; first < dense.size(); first += std::ssize(sums)) {
    for (const double* g = dense.data<double>() + first; double& sum : sums) {
      sum += std::isfinite(*g) ? weight * *g * *g : 0;
      ++g;
    }
  }
}

}  // namespace

Importance find_importance(const ir::Module& module, const ir::ValueIds& values,
                           std::span<const Tokens> passages, ThreadPool& pool,
                           const Progress& progress) {
  using reference::Tape;
  const DecoderPorts ports(module);
  const auto precise = reference::compile(module, Rounding::kNone, reference::Sums::kSingle);
  std::vector<Tokens> traced = passages_to_trace(passages);
  const double weight = 1 / static_cast<double>(count_tokens(traced));
  const auto batches = in_batches(traced, kTracedAtOnce, module.inputs[ports.tokens]);
  analysis::Random random;  // NOLINT(*-random-generator-seed): a conversion is repeatable.
  Importance importance;
  for (size_t done = 0; done < batches.size(); ++done) {
    progress("weighing each tensor's harm", done, batches.size());
    Tape tape(*precise, module.values.size(), ports.inputs_for(module, batches[done]), pool);
    std::multimap<Tape::Index, ir::ValueId> by_buffer;
    for (const ir::ValueId value : values) {
      for (const Tape::Occurrence& occurrence : tape.occurrences(value)) {
        by_buffer.emplace(occurrence.view.buffer, value);
        importance[value].resize(occurrence.view.tensor.shape().back());
      }
    }
    reference::Adjoints adjoints(
        tape, std::array{probe_logits(tape.outputs()[0], batches[done], random)});
    for (size_t segment = tape.segment_count(); segment-- > 0;) {
      tape.focus(segment);
      adjoints.propagate(segment, [&](Tape::Index buffer, const Tensor& adjoint) {
        for (auto [next, end] = by_buffer.equal_range(buffer); next != end; ++next) {
          add_squares(tape.occurrences(next->second)[0].view.of(adjoint), weight,
                      importance[next->second]);
        }
      });
    }
  }
  return importance;
}

}  // namespace narrowcast::language
