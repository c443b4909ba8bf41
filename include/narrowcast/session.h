#pragma once

#include <memory>
#include <optional>
#include <span>

#include "narrowcast/model.h"
#include "narrowcast/progress.h"
#include "narrowcast/samples.h"

namespace narrowcast {

enum class Mode : uint8_t {
  /// The tuned engine. It may keep a value wider than declared, never narrower.
  kFast,
  /// Each node rounds its result once, as on a device that fuses nothing.
  kStrict,
  /// Every float in FP64, the outputs too.
  kPrecise,
};

/// From "fast", "strict" or "precise".
Mode parse_mode(std::string_view name);

struct SessionOptions {
  Mode mode = Mode::kFast;
  /// Zero means one for each processor that the process may use.
  int threads = 0;
};

/// A model compiled once, to run at any input sizes and from any number of threads.
class Session {
 public:
  /// Given the last copy of `model`, it frees each weight once that is packed.
  explicit Session(Model model, const SessionOptions& options = {});

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;

  /// Each input must have its declared type and shape. The results are in the order of outputs().
  std::vector<Tensor> run(std::span<const Tensor> inputs) const;
  std::vector<Tensor> run(const NamedTensors& inputs) const;

  /// The variables of a TOSA graph keep their values from one run to the next, and so the runs of a
  /// graph that has any take turns.
  NamedTensors variables() const;
  /// Those that `values` does not name return to the values that the graph gives them.
  void reset_variables(const NamedTensors& values = {});

  /// Runs each sample, and writes its results to an .npz file of the same name in `folder`.
  std::vector<std::filesystem::path> run_to_folder(const Samples& samples,
                                                   const std::filesystem::path& folder,
                                                   const Progress& progress = {}) const;

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

/// The vector instruction sets that fast mode can use on this processor, best first.
std::vector<std::string> instruction_sets();
/// Makes the whole process use another than the best. Call it before any other work.
void use_instruction_set(std::string_view name);

/// While one lives, the work that this thread starts uses an instruction set of its own. A Session
/// keeps the one with which it was made.
class InstructionSetScope {
 public:
  /// With no name, nothing changes.
  explicit InstructionSetScope(const std::optional<std::string>& name);
  InstructionSetScope(const InstructionSetScope&) = delete;
  InstructionSetScope& operator=(const InstructionSetScope&) = delete;
  ~InstructionSetScope();

 private:
  friend class Session;
  explicit InstructionSetScope(int index);

  int outer_;
};

}  // namespace narrowcast
