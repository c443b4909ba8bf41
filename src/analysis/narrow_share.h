#pragma once

#include "runtime/program.h"

namespace narrowcast::analysis {

/// Counts a module's multiply-adds while it runs in strict mode, and those of them that have two
/// narrow operands.
class NarrowShare final : public runtime::Observer {
 public:
  struct Counts {
    double narrow = 0;
    double all = 0;

    double share() const { return all > 0 ? narrow / all : 0; }
    void merge(const Counts& other) { *this = {narrow + other.narrow, all + other.all}; }
    auto fields() { return std::tie(narrow, all); }
  };

  /// `module` must outlive it.
  explicit NarrowShare(const ir::Module& module);

  void on_value(ir::ValueId id, Tensor& tensor) override;

  Counts counts() const { return {narrow_, all_}; }

 private:
  std::vector<Shape> shapes_;
  std::vector<const ir::Node*> products_;
  /// Values that have been rounded to fewer than 32 bits, and at most scaled or moved since.
  std::vector<bool> is_narrow_;
  double narrow_ = 0;
  double all_ = 0;
};

}  // namespace narrowcast::analysis
