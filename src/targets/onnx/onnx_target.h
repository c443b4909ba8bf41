#pragma once

#include "search/target.h"
#include "targets/onnx/recipes.h"

namespace narrowcast::targets {

/// Standard ONNX that is right in any engine.
class OnnxTarget final : public search::Target {
 public:
  /// `backend` must outlive it.
  OnnxTarget(std::vector<RecipeRow> table, const runtime::Backend* backend)
      : table_(std::move(table)), backend_(backend) {}

  std::optional<search::Offer> recipes(const search::CalibratedModule& model,
                                       const ir::Node& node) const override;
  void complete(const search::CalibratedModule& model,
                quantize::Assignments& assignments) const override;
  double speed_gain(const quantize::Recipe& recipe) const override;
  DType half_arithmetic() const override;
  ir::Module spell(ir::Module module) const override;
  search::Written write(const ir::Module& module) const override;
  const runtime::Backend* backend() const override { return backend_; }

 private:
  std::vector<RecipeRow> table_;
  const runtime::Backend* backend_;
};

}  // namespace narrowcast::targets
