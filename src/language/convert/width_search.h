#pragma once

#include "language/convert/judge.h"
#include "language/convert/ladder.h"
#include "language/convert/rounder.h"

namespace narrowcast::language {

/// A plan that has been written and run.
struct Trial {
  std::vector<int> widths;
  Arithmetic arithmetic;
  ir::Module module;
  int64_t bytes = 0;
  /// In a generator, with that arithmetic.
  Measured measured;
};

/// Finds the smallest model whose error on new text stays within a budget. Estimates order the
/// plans, and runs on the held-out passages choose among them.
class WidthSearch {
 public:
  /// The arguments must outlive it.
  WidthSearch(const Matrices& matrices, Rounder& rounder, const Judge& judge, int64_t context,
              ThreadPool& pool, const Progress& progress);

  /// If no plan keeps the budget, the most accurate.
  Trial run(const Request& request, double budget);

 private:
  Trial attempt(size_t rung, Arithmetic arithmetic);
  /// With what it adds to the error.
  std::pair<Arithmetic, double> choose_arithmetic(size_t rung, double budget);
  Trial climb(size_t rung, size_t lowest, const Arithmetic& arithmetic, double added,
              double budget);

  const Matrices& matrices_;
  Rounder& rounder_;
  const Judge& judge_;
  int64_t context_;
  ThreadPool& pool_;
  const Progress& progress_;
  Ladder ladder_;
  size_t trials_ = 0;
};

}  // namespace narrowcast::language
