#include "backends/cpu/cost_model.h"

#include <cmath>

#include "backends/cpu/product_plan.h"
#include "base/arithmetic.h"
#include "kernels/isa.h"
#include "kernels/winograd_tiling.h"
#include "ops/window.h"

namespace narrowcast::cpu {
namespace {

using runtime::Job;

struct Rates {
  std::string_view instruction_set;
  // Multiply-adds in a cycle, by the type of the weights.
  double fp32;
  double int7;
  double int8;
  double int16;
  // Weights that are widened to fp32 in a cycle.
  double from_fp16;
  double from_int8;
  double from_blocks;
};

// Measured on Zen 3 for AVX2 and SSE2, and as ratios on Zen 5 for AVX3_DL. The others are counted
// from their instructions. The last row, which is SSE2's, serves any other instruction set.
constexpr Rates kRates[] = {
    {"AVX3_DL", 30, 116, 116, 58, 16, 16, 12}, {"AVX3", 30, 42, 30, 31, 16, 16, 10},
    {"AVX2", 16, 29, 20, 22, 8, 7, 5},         {"NEON_BF16", 8, 16, 16, 4, 4, 3, 2},
    {"", 5, 9, 9, 10, 0.7, 2.5, 1.5},
};

// Cycles for a kernel's call, and for each vector of floats that is read or written.
constexpr double kCall = 700;
constexpr double kFinishing = 2;
constexpr double kFindingRange = 1.5;
constexpr double kRounding = 3;
constexpr double kSmoothing = 3;
constexpr double kWinogradTransform = 6;
// And for each row that has a scale.
constexpr double kRowScale = 12;

// From the second-level cache, the third, or memory.
double bytes_in_a_cycle(double model_bytes) {
  return model_bytes < (512 << 10) ? 32 : model_bytes < (16 << 20) ? 18 : 7;
}

double real(int64_t count) { return static_cast<double>(count); }

class Estimate {
 public:
  explicit Estimate(const Job& job)
      : job_(job),
        rates_(*std::ranges::find(kRates, std::end(kRates) - 1, kernels::instruction_set(),
                                  &Rates::instruction_set)),
        lanes_(kernels::panel_size().lanes),
        is_integer_(job.activations.is_integer()),
        weights_(weights_in_memory()) {}

  double cycles() const {
    const double results = kCall + (kFinishing * vectors(job_.result));
    // The codes and the scales are gathered apart, and then widened and multiplied.
    if (job_.node.op == ir::Op::Gather) return job_.weights.is_wide() ? results : 3 * results;
    return results + (rounding_the_input() / job_.readers) +
           (job_.node.op == ir::Op::Conv && job_.weight_count > 0 ? convolution() : product(1));
  }

 private:
  double vectors(const Shape& shape) const { return real(shape.elements()) / real(lanes_); }

  bool is_recurrent() const {
    return job_.node.op == ir::Op::LSTM || job_.node.op == ir::Op::GRU ||
           job_.node.op == ir::Op::RNN;
  }

  // Those that no kernel reads narrow are widened when the model is loaded.
  Encoding weights_in_memory() const {
    const ir::Op op = job_.node.op;
    const bool is_matrix = (op == ir::Op::MatMul || op == ir::Op::Gemm) && job_.filters.size() == 2;
    if (job_.weights.per == Granularity::kBlock) return is_matrix ? job_.weights : kFp32;
    const bool stays_narrow =
        is_recurrent() || ((is_matrix || op == ir::Op::Conv) && job_.weight_count > kFewWeights);
    return is_integer_ || (stays_narrow && !is_minifloat(job_.weights.dtype)) ? job_.weights
                                                                              : kFp32;
  }

  double rounding_the_input() const {
    if (!is_integer_) return 0;
    double cycles = kCall + ((kFindingRange + kRounding) * vectors(job_.input));
    if (job_.is_smoothed) cycles += kCall + (kSmoothing * vectors(job_.input));
    if (job_.activations.per == Granularity::kRow && !job_.input.empty()) {
      cycles += kRowScale * real(job_.input.slice(0, job_.input.size() - 1).elements());
    }
    return cycles;
  }

  // Weights are fetched while others are multiplied, though never quite for nothing.
  double overlapped(double arithmetic, double weight_bytes) const {
    const double model_bytes = job_.model_weights * weights_.bytes();
    return std::hypot(arithmetic, weight_bytes / bytes_in_a_cycle(model_bytes));
  }

  // The kernel makes `padding` times as many multiply-adds as the operator has.
  double product(double padding) const {
    const double rate = !is_integer_ ? rates_.fp32 : weights_.bits < 8 ? rates_.int7 : rates_.int8;
    const double passes = is_recurrent() ? real(job_.input[0]) : 1;
    double arithmetic = padding * job_.multiply_adds / rate;
    if (!is_integer_ && !weights_.is_wide()) {
      const double widening = passes * job_.weight_count /
                              (weights_.is_half()    ? rates_.from_fp16
                               : weights_.block == 0 ? rates_.from_int8
                                                     : rates_.from_blocks);
      // For a lone row that is done in registers, beside the multiplications. For more they are
      // stored and read again, once for each block of rows.
      constexpr double kBlockRows = 144;
      const double rows = job_.multiply_adds / std::max(passes * job_.weight_count, 1.0);
      arithmetic = rows <= 1 ? std::max(arithmetic, widening)
                             : arithmetic + (2 * widening * std::ceil(rows / kBlockRows));
    }
    return overlapped(arithmetic, passes * job_.weight_count * weights_.bytes());
  }

  double convolution() const {
    const Shape& filters = job_.filters;
    const int64_t groups = job_.node.attributes.integer("group", 1);
    // A depthwise one sums in fp32, whatever it reads.
    if (groups > 1 && groups == filters[0] && filters[1] == 1) {
      return 2 * job_.multiply_adds / rates_.fp32;
    }
    const int64_t columns = filters[0] / groups;
    if (const std::optional<double> cycles = groups == 1 ? winograd() : std::nullopt)
      return *cycles;
    // Columns fill whole vectors, and codes are read in fours along a row of taps.
    const int64_t length = groups == 1 ? filters[1] * filters.back() : filters[1];
    return product(real(round_up(columns, lanes_) * round_up(length, is_integer_ ? 4 : 1)) /
                   real(columns * length));
  }

  std::optional<double> winograd() const {
    const Shape& filters = job_.filters;
    const Window window = ops::window(job_.node.attributes, job_.input.from(2), filters.from(2));
    kernels::Panels plain{.columns = filters[0], .segment_length = filters.from(1).elements()};
    if (is_integer_)
      plain.table_row = kernels::find_kernels(kStaticUint8, per_channel(DType::kI8, 8));
    const auto scheme = kernels::choose_winograd(window, job_.input[0], plain);
    if (!scheme) return std::nullopt;
    const auto [down, across] = kernels::tiling(*scheme, window);
    const double points = real(down.points * across.points);
    const double tiles = real(job_.input[0] * down.tiles * across.tiles);
    const double weights = points * real(filters[0] * filters[1]);
    return (kWinogradTransform * tiles * points * real(filters[0] + filters[1]) / real(lanes_)) +
           overlapped(tiles * weights / (is_integer_ ? rates_.int16 : rates_.fp32),
                      weights * (is_integer_ ? 2 : 4));
  }

  const Job& job_;
  const Rates& rates_;
  int64_t lanes_;
  bool is_integer_;
  Encoding weights_;
};

}  // namespace

double cycles_of(const Job& job) { return Estimate(job).cycles(); }

}  // namespace narrowcast::cpu
