#pragma once

#include <filesystem>

#include "narrowcast/session.h"
#include "narrowcast/tosa_conformance.h"
#include "narrowcast/tosa_level.h"
#include "narrowcast/verify.h"

// What is particular to TOSA: the test descriptors of Arm's reference model, and the
// specification's bounds. Model and Session read and run its graphs like any other.
namespace narrowcast {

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

/// The ports for reading an implementation's outputs as Samples. Floats are FP64, so as not to
/// round.
std::vector<Port> wide_outputs(const Model& model);

/// Judges `outputs`, one set for each of `samples`, against precise mode.
Compliance verify_outputs(const Model& model, const Samples& samples, const Samples& outputs,
                          const Judging& judging = {});

}  // namespace narrowcast
