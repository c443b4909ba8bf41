#include "backends/cpu/cost_model.h"

#include <cmath>

#include "backends/cpu/product_plan.h"
#include "base/arithmetic.h"
#include "kernels/attention.h"
#include "kernels/isa.h"
#include "kernels/winograd_tiling.h"
#include "ops/product.h"
#include "ops/window.h"

namespace narrowcast::cpu {
namespace {

using runtime::Job;

struct Rates {
  // What the names of its instruction sets start with.
  std::string_view family;
  bool has_dot_products;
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
// from their instructions. The first row that matches is taken.
constexpr Rates kRates[] = {
    {"AVX3_VNNI", true, 30, 116, 116, 58, 16, 16, 10}, {"AVX3", true, 30, 116, 116, 58, 16, 16, 12},
    {"AVX3", false, 30, 48, 30, 31, 16, 16, 10},       {"AVX2", true, 16, 60, 60, 30, 8, 7, 5},
    {"AVX2", false, 16, 35, 20, 23, 8, 7, 5},          {"NEON", true, 8, 25, 25, 7.4, 4, 3, 2},
    {"NEON", false, 8, 8.2, 6.5, 7.4, 4, 3, 2},
};
constexpr Rates kSse2Rates{"SSE2", false, 5, 9, 9, 10, 0.7, 2.5, 1.5};

const Rates& rates_in_use() {
  const auto* found = std::ranges::find_if(kRates, [](const Rates& row) {
    return kernels::instruction_set().starts_with(row.family) &&
           kernels::has_dot_products() == row.has_dot_products;
  });
  return found == std::end(kRates) ? kSse2Rates : *found;
}

// Cycles for a kernel's call, and for each vector of floats that is read or written.
constexpr double kCall = 700;
constexpr double kFinishing = 2;
constexpr double kFindingRange = 1.5;
constexpr double kRounding = 3;
constexpr double kSmoothing = 3;
// Where a product rounds its own rows, which are then in the cache.
constexpr double kRoundingRows = 2.5;
constexpr double kTransformingRows = 1;
constexpr double kRotating = 2.5;
constexpr double kWinogradTransform = 6;
// And for each row that has a scale.
constexpr double kRowScale = 12;

// From each level of the cache, or from memory.
double bytes_in_a_cycle(double model_bytes) {
  if (model_bytes <= (32 << 10)) return 64;
  return model_bytes < (512 << 10) ? 32 : model_bytes < (16 << 20) ? 18 : 7;
}

double real(int64_t count) { return static_cast<double>(count); }

class Estimate {
 public:
  explicit Estimate(const Job& job)
      : job_(job),
        rates_(rates_in_use()),
        lanes_(kernels::panel_size().lanes),
        arithmetic_(arithmetic()),
        is_integer_(arithmetic_.is_integer()),
        weights_(weights_in_memory()) {}

  double cycles() const {
    const double results = kCall + (kFinishing * vectors(job_.result));
    // The codes and the scales are gathered apart, and then widened and multiplied.
    if (job_.node.op == ir::Op::Gather) return job_.weights.is_wide() ? results : 3 * results;
    return results + rounding_the_input() + (is_conv() ? convolution() : product(1));
  }

 private:
  double vectors(const Shape& shape) const { return real(shape.elements()) / real(lanes_); }

  bool is_recurrent() const {
    return job_.node.op == ir::Op::LSTM || job_.node.op == ir::Op::GRU ||
           job_.node.op == ir::Op::RNN;
  }

  bool is_conv() const { return job_.node.op == ir::Op::Conv && job_.weight_count > 0; }
  int64_t groups() const { return job_.node.attributes.integer("group", 1); }
  bool is_depthwise() const {
    return is_conv() && ops::is_depthwise(job_.node.attributes, job_.filters);
  }
  bool is_attention() const { return job_.weight_count == 0 && job_.input.size() >= 2; }

  // What the kernel multiplies, as fuse_row_rounding and the attention kernel decide it.
  Encoding arithmetic() const {
    if (job_.activations.per != Granularity::kRow) return job_.activations;
    if (is_conv()) {
      if (is_depthwise()) return kFp32;
      return job_.filters.from(2).elements() > 1 ? kInt16Rows : job_.activations;
    }
    const bool has_kernel = is_attention()
                                ? job_.input[job_.input.size() - 2] > kernels::kMostUnpackedRows
                                : is_recurrent() || job_.filters.size() == 2;
    return has_kernel && job_.node.op != ir::Op::ConvTranspose ? job_.activations : kFp32;
  }

  double rounding_rows(double rows, double length) const {
    const double each = kRoundingRows + (job_.is_rotated ? kRotating : 0) +
                        (job_.is_rotated || job_.is_smoothed ? kTransformingRows : 0);
    return rows * (kRowScale + (each * std::ceil(length / real(lanes_))));
  }

  // Those that no kernel reads narrow are widened when the model is loaded.
  Encoding weights_in_memory() const {
    const ir::Op op = job_.node.op;
    const bool is_matrix = (op == ir::Op::MatMul || op == ir::Op::Gemm) && job_.filters.size() == 2;
    if (arithmetic_ == kInt16Rows) return kInt16Weights;
    if (job_.weights == kInt16Weights) return kFp32;
    if (job_.weights.per == Granularity::kBlock) return is_matrix ? job_.weights : kFp32;
    const bool stays_narrow =
        is_recurrent() || ((is_matrix || op == ir::Op::Conv) && job_.weight_count > kFewWeights);
    return is_integer_ || (stays_narrow && !is_minifloat(job_.weights.dtype)) ? job_.weights
                                                                              : kFp32;
  }

  // In passes of its own, and not by the product's kernel.
  double rounding_the_input() const {
    if (!job_.activations.is_integer() || job_.activations == kInt16Rows ||
        arithmetic_ == kUint8Rows) {
      return 0;
    }
    double cycles =
        arithmetic_ == kInt16Rows ? 0 : kCall + ((kFindingRange + kRounding) * vectors(job_.input));
    if (job_.is_smoothed) cycles += kCall + (kSmoothing * vectors(job_.input));
    // Positions have a scale each, and so are widened again.
    if (job_.activations == kUint8Rows && !is_integer_) {
      cycles += (2 * (kCall + (kRounding * vectors(job_.input)))) +
                (kRowScale * real(job_.input[0] * job_.input.from(2).elements()));
    }
    return cycles / job_.readers;
  }

  // By the product's kernel. A recurrent one rounds its state again for each block of columns.
  double rounding_in_the_kernel() const {
    constexpr double kRecurrentColumns = 256;
    if (arithmetic_.per != Granularity::kRow || job_.multiply_adds == 0) return 0;
    const double columns = is_conv()        ? real(job_.filters[0])
                           : is_recurrent() ? std::min(real(job_.filters[1]), kRecurrentColumns)
                                            : real(job_.result.back());
    const double length = is_conv()        ? real(groups() * job_.filters.from(1).elements())
                          : is_recurrent() ? real(job_.result.back())
                                           : real(job_.input.back());
    const double rows = job_.multiply_adds * real(groups()) / (columns * length);
    return rounding_rows(rows, length) + (kCall / 2 * (is_recurrent() ? rows : 1));
  }

  // Weights are fetched while others are multiplied, though never quite for nothing.
  double overlapped(double arithmetic, double weight_bytes) const {
    const double model_bytes = job_.model_weights * weights_.bytes();
    return std::hypot(arithmetic, weight_bytes / bytes_in_a_cycle(model_bytes));
  }

  // The kernel makes `padding` times as many multiply-adds as the operator has.
  double product(double padding) const {
    const double rate = !is_integer_                ? rates_.fp32
                        : arithmetic_ == kInt16Rows ? rates_.int16
                        : weights_.bits < 8         ? rates_.int7
                                                    : rates_.int8;
    const double passes = is_recurrent() ? real(job_.input[0]) : 1;
    const double rows = job_.multiply_adds / std::max(passes * job_.weight_count, 1.0);
    // A lone row of codes spends as long on loads as on arithmetic.
    double arithmetic = (is_integer_ && rows <= 1 ? 2 : 1) * padding * job_.multiply_adds / rate;
    if (!is_integer_ && !weights_.is_wide()) {
      const double widening = passes * job_.weight_count /
                              (weights_.is_half()    ? rates_.from_fp16
                               : weights_.block == 0 ? rates_.from_int8
                                                     : rates_.from_blocks);
      // For a lone row that is done in registers, beside the multiplications. For more they are
      // stored and read again, once for each block of rows.
      constexpr double kBlockRows = 144;
      arithmetic = rows <= 1 ? std::max(arithmetic, widening)
                             : arithmetic + (2 * widening * std::ceil(rows / kBlockRows));
    }
    return rounding_in_the_kernel() +
           overlapped(arithmetic, passes * job_.weight_count * weights_.bytes());
  }

  double convolution() const {
    const Shape& filters = job_.filters;
    // A depthwise one sums in fp32, whatever it reads.
    if (is_depthwise()) return 2 * job_.multiply_adds / rates_.fp32;
    const int64_t columns = filters[0] / groups();
    if (const std::optional<double> cycles = groups() == 1 ? winograd() : std::nullopt)
      return *cycles;
    // Columns fill whole vectors, and codes are read four bytes at a time along a row of taps.
    const int64_t length = groups() == 1 ? filters[1] * filters.back() : filters[1];
    return product(
        real(round_up(columns, lanes_) * round_up(length, 4 / size_of(arithmetic_.dtype))) /
        real(columns * length));
  }

  std::optional<double> winograd() const {
    const Shape& filters = job_.filters;
    const Window window = ops::window(job_.node.attributes, job_.input.from(2), filters.from(2));
    kernels::Panels plain{.columns = filters[0], .segment_length = filters.from(1).elements()};
    if (is_integer_)
      plain.table_row = arithmetic_ == kInt16Rows
                            ? kernels::find_kernels(kInt16Rows, kInt16Weights)
                            : kernels::find_kernels(kStaticUint8, per_channel(DType::kI8, 8));
    const auto scheme = kernels::choose_winograd(window, job_.input[0], plain);
    if (!scheme) return std::nullopt;
    const kernels::Tiling tiling(*scheme, window);
    const double points = real(tiling.all(&kernels::TileAxis::points));
    const double tiles = real(job_.input[0] * tiling.all(&kernels::TileAxis::tiles));
    const int64_t depth = filters[1] * tiling.all(&kernels::TileAxis::layers);
    const double weights = points * real(filters[0] * depth);
    const double rounding =
        plain.rounds_rows() ? rounding_rows(tiles * points, real(depth)) +
                                  (kFinishing * tiles * points * real(filters[0]) / real(lanes_))
                            : 0;
    return rounding +
           (kWinogradTransform * tiles * points * real(filters[0] + depth) / real(lanes_)) +
           overlapped(tiles * weights / (is_integer_ ? rates_.int16 : rates_.fp32),
                      weights * (is_integer_ ? 2 : 4));
  }

  const Job& job_;
  const Rates& rates_;
  int64_t lanes_;
  Encoding arithmetic_;
  bool is_integer_;
  Encoding weights_;
};

}  // namespace

double cycles_of(const Job& job) { return Estimate(job).cycles(); }

}  // namespace narrowcast::cpu
