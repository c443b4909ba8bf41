#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "narrowcast/samples.h"

namespace narrowcast {

namespace ir {
struct Module;
}

struct ModelSummary {
  struct Weights {
    int64_t elements = 0;
    int64_t bytes = 0;
  };

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  int64_t opset = 0;
  int64_t bytes = 0;
  /// Nodes by operator, those inside If and Loop too.
  std::map<std::string, int64_t> operators;
  std::map<DType, Weights> weights;
  /// The inputs that have a default in the file. They are weights, and not among `inputs`.
  std::vector<Port> overridable;
  /// These are for a TOSA model, which has no opset.
  std::string tosa_version;
  std::vector<Port> variables;
};

/// What a file says about itself.
struct ModelMetadata {
  std::string producer;
  std::string graph_name;
  std::string description;
  std::string domain;
  int64_t version = 0;
  std::map<std::string, std::string> properties;
};

/// An ONNX or TOSA model. It never changes, and copies are cheap.
class Model {
 public:
  static Model load(const std::filesystem::path& path);
  static Model from_bytes(std::string_view bytes);
  /// From ONNX's textual syntax.
  static Model from_text(const std::string& text);
  /// `bytes` is the size of the file that the module was read from.
  Model(ir::Module module, int64_t bytes);

  std::string to_bytes() const;
  /// Constants of more than `most_elements` are shown without their values.
  std::string to_text(int64_t most_elements = 16) const;
  /// Replaces `path` atomically. The weights of a model over 2 GB go into a file beside it.
  void save(const std::filesystem::path& path) const;

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  /// This model with some of its summary's `overridable` as inputs, after the others.
  Model with_inputs(std::span<const std::string> names) const;
  /// Its summary's `overridable`, with their values.
  std::vector<DefaultInput> defaults() const;
  /// This model with those of its defaults as inputs that `samples` replace.
  Model fed_by(const Samples& samples) const;
  /// This model with those of `defaults` that are its inputs as defaults, in its file too.
  Model with_defaults(std::span<const DefaultInput> defaults) const;
  /// Its size on disk, with any external data.
  int64_t bytes() const { return bytes_; }
  /// Those that it was read from: its own, and then any external data.
  const std::vector<std::string>& files() const;
  ModelSummary summary() const;
  ModelMetadata metadata() const;

  const ir::Module& module() const { return *module_; }

 private:
  std::shared_ptr<const ir::Module> module_;
  int64_t bytes_;
};

/// The files that `models` and `samples` are read from.
std::vector<std::filesystem::path> source_files(std::span<const Model> models,
                                                const Samples& samples);

/// Fails unless `path` names a file that can be written and is none of `sources`.
void check_writable(const std::filesystem::path& path,
                    std::span<const std::filesystem::path> sources);

/// The ONNX operators that models may use.
std::vector<std::string> supported_operators();

}  // namespace narrowcast
