#pragma once

#include "search/target.h"
#include "targets/onnx/dialect.h"
#include "targets/onnx/recipes.h"

namespace narrowcast::targets {

/// Standard ONNX, as one engine wants it.
class OnnxTarget final : public search::Target {
 public:
  /// `backend` must outlive it.
  OnnxTarget(std::vector<RecipeRow> table, const runtime::Backend* backend,
             TargetId id = TargetId::kNarrowcast, std::vector<search::OtherEngine> engines = {});

  std::optional<search::Offer> recipes(const search::CalibratedModule& model,
                                       const ir::Node& node) const override;
  void complete(const search::CalibratedModule& model,
                quantize::Assignments& assignments) const override;
  double speed_gain(const quantize::Recipe& recipe) const override;
  runtime::CostModel cost_model() const override { return dialect_.cost_model; }
  DType half_arithmetic() const override;
  DType half_range() const override;
  ir::Module spell(ir::Module module) const override;
  search::Written write(const ir::Module& module) const override;
  const runtime::Backend* backend() const override { return backend_; }
  std::span<const search::OtherEngine> engines() const override { return engines_; }

 private:
  std::vector<RecipeRow> table_;
  const runtime::Backend* backend_;
  const Dialect& dialect_;
  std::vector<search::OtherEngine> engines_;
};

}  // namespace narrowcast::targets
