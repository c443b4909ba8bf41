#pragma once

#include <filesystem>

#include "narrowcast/samples.h"

// The inputs and results of the functions in narrowcast/tosa.h.
namespace narrowcast {

/// A graph, and the .npy files of one run of it.
struct TosaTest {
  /// Parallel lists.
  struct Files {
    std::vector<std::string> names;
    std::vector<std::string> paths;

    /// The tensors for `ports`, from paths that start in `folder`.
    NamedTensors read(const std::filesystem::path& folder, const std::vector<Port>& ports) const;
  };

  /// From a desc.json.
  static TosaTest read(const std::filesystem::path& descriptor);

  /// Where the paths of all but the outputs start.
  std::filesystem::path folder = ".";
  std::string graph;
  Files inputs;
  Files outputs;
  Files variables;
  /// Whether precise mode also writes each output's bounds, to a file whose name starts "bounds_".
  bool wants_bounds = false;
  /// The file that this was read from, if any.
  std::filesystem::path descriptor;
};

/// Whether an implementation's outputs are what TOSA allows.
struct Compliance {
  struct Output {
    std::string name;
    /// Such as "exact" or "0.5 ulp". Empty where the specification has no bound, as rounding that
    /// cannot be seen comes before the last operator; `error` must then be within the budget.
    std::string rule;
    /// The operator whose rule it is.
    std::string node;
    int64_t elements = 0;
    int64_t failures = 0;
    /// The largest error of an element, as a share of its bound.
    double worst_share = 0;
    /// Against the reference, as `verify` measures it.
    double error = 0;
    /// Empty if the output passes.
    std::string fault;
  };

  double budget = 0;
  size_t samples = 0;
  std::vector<Output> outputs;

  bool passes() const;
};

}  // namespace narrowcast
