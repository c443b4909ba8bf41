#pragma once

#include <functional>
#include <memory>
#include <string>

#include "analysis/product_inputs.h"
#include "narrowcast/conversion.h"
#include "search/form.h"

namespace narrowcast::search {

/// What a format could do with one node.
struct Options {
  /// Narrowest first. Empty if the node must stay wide.
  std::vector<Form> forms;
  /// Why its arithmetic cannot be narrowed, whatever the budget.
  std::string obstacle;
  /// What a converter that heeds no obstacle would do.
  Form careless;
  /// The constants that its forms narrow.
  ir::ValueIds weights;
};

/// A format that a calibrated module can be narrowed to. Both must outlive it.
class Target {
 public:
  virtual ~Target() = default;
  /// Nothing if the format does not concern `node`.
  virtual std::optional<Options> survey(const ir::Node& node) const = 0;
  virtual ir::Module apply(const Forms& forms) = 0;
};

std::unique_ptr<Target> half_target(DType dtype, const ir::Module& module,
                                    const analysis::Calibration& calibration);

/// Runs the samples again, the first time that a repair needs to know more than ranges.
using ProductInputsSource = std::function<const analysis::ProductInputs&()>;

/// For int8, fp8, int4 and auto.
std::unique_ptr<Target> quantized_target(Format format, const ir::Module& module,
                                         const analysis::Calibration& calibration,
                                         ProductInputsSource inputs, ThreadPool& pool);

inline constexpr const char* kUnreached = "no sample reaches it";
inline constexpr const char* kComputesIndex = "it computes a shape or an index";

}  // namespace narrowcast::search
