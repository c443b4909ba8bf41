#pragma once

#include "runtime/program.h"

namespace narrowcast::analysis {

/// Counts a module's multiply-adds while it runs in strict mode, and those of them that have two
/// narrow operands.
class NarrowShare final : public runtime::Observer {
 public:
  /// `module` must outlive it.
  explicit NarrowShare(const ir::Module& module);

  void on_value(ir::ValueId id, Tensor& tensor) override;

  double narrow() const { return narrow_; }
  double all() const { return all_; }
  double share() const { return all_ > 0 ? narrow_ / all_ : 0; }

 private:
  std::vector<Shape> shapes_;
  std::vector<const ir::Node*> products_;
  /// Values that have been rounded to fewer than 32 bits, and at most scaled or moved since.
  std::vector<bool> is_narrow_;
  double narrow_ = 0;
  double all_ = 0;
};

}  // namespace narrowcast::analysis
