#pragma once

#include "runtime/program.h"

namespace narrowcast::analysis {

/// What the samples made of one value.
struct Statistics {
  bool reached = false;
  /// Over its finite elements, and zero.
  double low = 0;
  double high = 0;
  /// The smallest magnitude other than zero, or zero if there is none.
  double smallest = 0;
  bool all_finite = true;
  /// How often it was computed, and the sum of its largest magnitudes on those occasions.
  double occurrences = 0;
  double sum_of_peaks = 0;
  /// Totals over the samples. Multiply-adds are counted on a product's first result.
  double elements = 0;
  double multiply_adds = 0;
  Shape last_shape;

  /// Takes in the range that other samples have shown. The totals and the shape stay.
  void merge(const Statistics& other);
  auto fields() {
    return std::tie(reached, low, high, smallest, all_finite, occurrences, sum_of_peaks);
  }

  double peak() const { return std::max(-low, high); }
  /// The highest peak over the mean peak: one for pixels, and more for a heavy tail.
  double peak_spread() const { return peak() > 0 ? peak() * occurrences / sum_of_peaks : 1; }
  /// What a fixed range is stretched by. The samples that set it can never show what it clips, so
  /// it gets as much room above their highest peak as that has above their mean peak, up to a
  /// limit.
  double headroom() const { return std::min(peak_spread(), 3.0); }
};

Statistics statistics_of(const Tensor& tensor);

/// The value by which a node is known: its first result.
ir::ValueId key_of(const ir::Node& node);

/// What a product multiplies its first operand by.
ir::ValueId second_operand(const ir::Node& product);

/// Of one run of a product, given the shapes of its operands and its result.
double multiply_adds(const ir::Node& product, FunctionRef<Shape(ir::ValueId)> shape_of);

/// Gathers running statistics of a module's values while it runs in precise mode.
class Calibration final : public runtime::Observer {
 public:
  /// The arguments must outlive it.
  explicit Calibration(const ir::Module& module, ThreadPool* pool = nullptr);

  /// What the same samples would make of `rewritten`, in which each id names the same value as in
  /// this module. Nothing if that takes a run, as when it computes values that this one did not.
  std::optional<Calibration> carried_over(const ir::Module& rewritten) const;

  void on_value(ir::ValueId id, Tensor& tensor) override;
  /// Widens the ranges of the values that it has seen. It takes no others, as nothing would measure
  /// the error of narrowing those.
  void merge(std::span<const Statistics> others);

  const Statistics& operator[](ir::ValueId id) const { return statistics_[id]; }
  double total_multiply_adds() const;

 private:
  std::vector<Statistics> statistics_;
  std::vector<const ir::Node*> products_;
  /// By value: one if the main graph computes it, two if a body in that does, and so on.
  std::vector<int> depths_;
  ThreadPool* pool_;
};

}  // namespace narrowcast::analysis
