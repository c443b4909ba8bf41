#include "language/convert/judge.h"

#include "base/arithmetic.h"
#include "base/errors.h"
#include "language/convert/passages.h"
#include "language/ports.h"
#include "reference/reference.h"
#include "search/margin.h"
#include "tensor/views.h"

namespace narrowcast::language {
namespace {

constexpr int64_t kMostJudgedTokens = 4096;

// Rows `first`, `first` + `stride` and so on, below `end`.
Tensor every_nth_row(const Tensor& rows, int64_t first, int64_t end, int64_t stride) {
  return sliced(rows, 0, std::min(first, end - 1),
                divide_up(std::max<int64_t>(end - first, 0), stride), stride);
}

Measured summary_of(const std::map<size_t, analysis::Term>& by_passage) {
  analysis::Term total;
  for (const auto& [passage, term] : by_passage) total.merge(term);
  const double bound = search::bound_of_mean(by_passage);
  return {total.ratio(), std::isnan(bound) ? INFINITY : bound};
}

}  // namespace

Judge::Judge(const ir::Module& original, std::vector<Tokens> passages, const Metric& metric,
             ThreadPool& pool, const Progress& progress)
    : passages_(std::move(passages)),
      loss_(metric),
      pool_(pool),
      stride_(divide_up(count_tokens(passages_), kMostJudgedTokens)) {
  constexpr int64_t kBatchTokens = 512;
  const DecoderPorts ports(original);
  const auto precise = reference::compile_precise(original);
  size_t done = 0;
  for (const std::span batch : in_batches(passages_, kBatchTokens, original.inputs[ports.tokens])) {
    progress("computing the FP64 reference", done, passages_.size());
    const Tensor logits = precise->run(ports.inputs_for(original, batch), pool)[0];
    for (int64_t i = 0; i < std::ssize(batch); ++i, ++done) {
      const Tensor rows =
          every_nth_row(selected(logits, 0, i), first_judged(done), std::ssize(batch[i]), stride_)
              .contiguous(DType::kF32);
      if (std::any_of(rows.data<float>(), rows.data<float>() + rows.size(),
                      [](float x) { return std::isnan(x); })) {
        fail("the logits hold NaN even in FP64, so there is nothing to measure against");
      }
      references_.push_back({&rows, 1});
    }
  }
}

int64_t Judge::first_judged(size_t passage) const {
  return static_cast<int64_t>(passage) % std::min(stride_, std::ssize(passages_[passage]));
}

analysis::Term Judge::compare(const Tensor& got, const Tensor& expected) const {
  const int64_t rows = got.shape()[0];
  const auto as_output = [](const Tensor& x) {
    return reshaped(x.contiguous(), Shape{1} + x.shape());
  };
  const analysis::Scorer* scorer = loss_.scorer();
  if (!scorer || scorer->kind == analysis::Scorer::Kind::kRoot) {
    const std::array outputs{as_output(got), as_output(expected)};
    const double error = loss_.measure({outputs.data(), 1}, {&outputs[1], 1}).error();
    return {error * static_cast<double>(rows), static_cast<double>(rows)};
  }
  std::vector<analysis::Term> terms(rows);
  pool_.run(rows, 10 * got.shape()[1], [&](int64_t row, int) {
    terms[row] = scorer->score(sliced(got, 0, row, 1), sliced(expected, 0, row, 1)).loss;
  });
  analysis::Term sum;
  for (const analysis::Term& term : terms) sum.merge(term);
  return sum;
}

Measured Judge::measure(Decoder& decoder, int64_t most_tokens) const {
  const int64_t all = count_tokens(passages_);
  const size_t every = divide_up(all, std::min(all, most_tokens));
  std::map<size_t, analysis::Term> by_passage;
  for (size_t i = 0; i < passages_.size(); i += every) {
    const Tensor expected = references_[i][0];
    int64_t next = first_judged(i);
    int64_t compared = 0;
    decoder.run(passages_[i], std::ssize(passages_[i]), [&](const Tensor& logits) {
      const Tensor got = every_nth_row(logits, next, logits.shape()[0], stride_);
      const int64_t count = got.shape()[0];
      if (count > 0) by_passage[i].merge(compare(got, sliced(expected, 0, compared, count)));
      compared += count;
      next += (count * stride_) - logits.shape()[0];
    });
  }
  std::map<size_t, analysis::Term> long_ones = by_passage;
  const size_t short_ones = std::erase_if(long_ones, [&](const auto& entry) {
    return passages_[entry.first].size() < kFewestTokensOfLongPassage;
  });
  constexpr size_t kFewestToJudgeApart = 4;
  if (std::min(short_ones, long_ones.size()) < kFewestToJudgeApart) return summary_of(by_passage);
  std::erase_if(by_passage, [&](const auto& entry) { return long_ones.contains(entry.first); });
  const Measured first = summary_of(by_passage);
  const Measured second = summary_of(long_ones);
  return {std::max(first.error, second.error), std::max(first.bound, second.bound)};
}

}  // namespace narrowcast::language
