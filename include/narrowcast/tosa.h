#pragma once

#include <filesystem>

#include "narrowcast/session.h"
#include "narrowcast/tosa_level.h"
#include "narrowcast/verify.h"

// What is particular to TOSA: the test descriptors of Arm's reference model, and the
// specification's bounds. Model and Session read and run its graphs like any other.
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

struct TosaRunOptions {
  SessionOptions session;
  TosaLevel level = TosaLevel::k8K;
  /// The test's own folder, if this is empty.
  std::filesystem::path output_folder;
  /// How far to go.
  enum class Extent : uint8_t { kValidate, kReadInputs, kRun, kWrite } extent = Extent::kWrite;
  /// Whether the variables start from their files, and not from the graph's values.
  bool reads_variables = false;
};

/// Does what Arm's reference model does. It writes nothing unless the graph is valid, and throws
/// Unpredictable or Error if it is not.
void run_tosa_test(const TosaTest& test, const TosaRunOptions& options);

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

/// The ports for reading an implementation's outputs as Samples. Floats are FP64, so as not to
/// round.
std::vector<Port> wide_outputs(const Model& model);

/// Judges `outputs`, one set for each of `samples`, against precise mode.
Compliance verify_outputs(const Model& model, const Samples& samples, const Samples& outputs,
                          const Judging& judging = {});

}  // namespace narrowcast
