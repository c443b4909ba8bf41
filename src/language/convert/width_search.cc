#include "language/convert/width_search.h"

#include "language/convert/assembly.h"

namespace narrowcast::language {
namespace {

Ladder ladder_of(const Matrices& matrices, const Rounder& rounder) {
  std::vector<double> harms;
  std::vector<int64_t> sizes;
  for (const Matrix& matrix : matrices.all) {
    harms.push_back(rounder.harm(harms.size()));
    sizes.push_back(matrix.weights.size());
  }
  return {harms, sizes};
}

}  // namespace

WidthSearch::WidthSearch(const Matrices& matrices, Rounder& rounder, const Judge& judge,
                         int64_t context, ThreadPool& pool, const Progress& progress)
    : matrices_(matrices),
      rounder_(rounder),
      judge_(judge),
      context_(context),
      pool_(pool),
      progress_(progress),
      ladder_(ladder_of(matrices, rounder)) {}

Trial WidthSearch::attempt(size_t rung, Arithmetic arithmetic) {
  progress_("trying widths", trials_++, 0);
  std::vector<int> widths = ladder_.widths(rung);
  if (matrices_.head && arithmetic.screen_bits >= widths[*matrices_.head])
    arithmetic.screen_bits = 0;
  auto [module, bytes] = assemble(matrices_, rounder_, widths, arithmetic);
  Decoder decoder(token_graph(module, context_), arithmetic, pool_);
  const Measured measured = judge_.measure(decoder);
  return {std::move(widths), arithmetic, std::move(module), bytes, measured};
}

// A tenth of the budget costs the weights less than a tenth of a bit, so each of these gains far
// more time than its share loses.
std::pair<Arithmetic, double> WidthSearch::choose_arithmetic(size_t rung, double budget) {
  constexpr double kShareForRows = 0.35;
  constexpr double kShareForCache = 0.1;
  constexpr double kShareForScreen = 0.1;
  constexpr int64_t kTokensToChooseBy = 2048;
  constexpr int64_t kFewestScreenedTokens = 4096;
  const std::vector<int> widths = ladder_.widths(rung);
  const ir::Module graph = token_graph(assemble(matrices_, rounder_, widths, {}).first, context_);
  const auto error_with = [&](const Arithmetic& arithmetic) {
    progress_("trying narrower arithmetic", trials_++, 0);
    Decoder decoder(graph, arithmetic, pool_);
    return judge_.measure(decoder, kTokensToChooseBy).error;
  };
  Arithmetic chosen;
  const double plain = error_with(chosen);
  double error = plain;
  const auto takes = [&](const Arithmetic& narrower, double share) {
    const double with_it = error_with(narrower);
    const bool is_cheap = with_it <= error + (share * budget);
    if (is_cheap) std::tie(chosen, error) = std::pair(narrower, with_it);
    return is_cheap;
  };
  takes({.rounds_rows = true}, kShareForRows);
  for (const DType cache : {DType::kI8, DType::kF16}) {
    if (takes({chosen.rounds_rows, cache}, kShareForCache)) break;
  }
  if (const std::optional<size_t> head = matrices_.head;
      head && chosen.rounds_rows && matrices_.all[*head].outputs() >= kFewestScreenedTokens) {
    for (int bits = 2; bits <= std::min(4, widths[*head] - 1); ++bits) {
      if (takes({true, chosen.cache, bits}, kShareForScreen)) break;
    }
  }
  return {chosen, std::max(error - plain, 0.0)};
}

// Each run tells how the estimates relate to the real error, and so which rung to try next.
Trial WidthSearch::climb(size_t rung, size_t lowest, const Arithmetic& arithmetic, double added,
                         double budget) {
  constexpr int kMostTrials = 5;
  constexpr double kCloseEnough = 0.9;
  constexpr double kAim = 0.96;
  const double power = judge_.loss().exponent() == 1 ? 1 : 2;
  std::optional<Trial> best;
  size_t highest = ladder_.top();
  for (int count = 1;; ++count) {
    Trial trial = attempt(rung, arithmetic);
    const auto [error, bound] = trial.measured;
    if (bound <= budget) {
      if (rung == lowest || bound >= kCloseEnough * budget) return trial;
      best = std::move(trial);
      highest = rung - 1;
    } else {
      if (rung == ladder_.top()) return trial;
      lowest = rung + 1;
    }
    if (best && (lowest > highest || count >= kMostTrials)) return *best;
    const double fixed = std::min(added, error / 2);
    const double allowed = std::max((kAim * budget * error / bound) - fixed, 0.0);
    const double gain = std::pow(allowed / (error - fixed), power);
    const size_t next =
        bound == 0 ? 0 : ladder_.rung_for(std::isnan(gain) ? 0 : ladder_.harm(rung) * gain);
    rung = count >= 2 * kMostTrials ? highest : std::clamp(next, lowest, highest);
  }
}

Trial WidthSearch::run(const Request& request, double budget) {
  constexpr double kUsualShareOfWeights = 0.5;
  const size_t lowest = request.to == Format::kInt8 ? ladder_.top() : 0;
  const size_t first = std::max(lowest, ladder_.rung_for(kUsualShareOfWeights * budget));
  if (request.weights_only) return climb(first, lowest, {}, 0, budget);
  const auto [arithmetic, added] = choose_arithmetic(first, budget);
  Trial trial = climb(first, lowest, arithmetic, added, budget);
  // Even the widest weights may leave no room for that arithmetic.
  for (const Arithmetic wider : {Arithmetic{true, DType::kF16}, Arithmetic{}}) {
    if (trial.measured.bound > budget) trial = attempt(ladder_.top(), wider);
  }
  return trial;
}

}  // namespace narrowcast::language
