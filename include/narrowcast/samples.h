#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "narrowcast/port.h"
#include "narrowcast/tensor.h"

namespace narrowcast {

/// Tensors by name.
using NamedTensors = std::map<std::string, Tensor>;

/// An input that has a value unless it is given another.
struct DefaultInput {
  Port port;
  Tensor value;
};

/// Where inputs come from, other than the samples themselves.
struct Feeding {
  /// By an output's name, the input that it becomes for the next sample. The samples are then a
  /// stream, which starts from the first one's value for that input, or else from zeros.
  std::map<std::string, std::string> carry;
  /// Inputs whose elements all have one value, in every sample.
  std::map<std::string, double> fixed;
  /// The model's `defaults()`. Those that any sample or either map names become further inputs.
  std::vector<DefaultInput> defaults;
};

/// Inputs for one model. Files are read when a sample is asked for, so any number of them fit.
class Samples {
 public:
  /// `path` is a folder of .npz or .npy files with its sub-folders, one such file with the samples
  /// stacked on a leading axis, or a folder in ONNX's test_data_set_N layout.
  static Samples open(const std::filesystem::path& path, std::vector<Port> inputs,
                      Feeding feeding = {});
  /// Those of a shard have `numbers`: their places among all samples.
  static Samples of(std::vector<NamedTensors> samples, std::vector<Port> inputs,
                    Feeding feeding = {}, const std::vector<size_t>& numbers = {});
  /// Calls `next` until it returns nothing. All but the first few megabytes wait in a temporary
  /// file.
  static Samples read_once(const std::function<std::optional<NamedTensors>()>& next,
                           std::vector<Port> inputs, Feeding feeding = {});

  /// `count` of them, evenly spaced, and the others. Each keeps its number.
  std::pair<Samples, Samples> split(size_t count) const;
  /// Whether `split(count)` of `total` samples puts the one at `index` in its first part.
  static bool is_picked(size_t index, size_t count, size_t total) {
    return count >= total || index * count % total < count;
  }

  size_t size() const { return entries_.size(); }
  size_t number(size_t index) const { return entries_[index].number; }
  /// How messages name a sample.
  const std::string& label(size_t index) const { return entries_[index].label; }
  /// A file name for its results, without an extension.
  const std::string& stem(size_t index) const { return entries_[index].stem; }

  const std::vector<Port>& inputs() const { return inputs_; }
  const Feeding& feeding() const { return feeding_; }
  bool is_stream() const { return !feeding_.carry.empty(); }
  /// The files that they are read from.
  std::vector<std::filesystem::path> files() const;
  /// What was left out, and how a layout was read that could mean something else.
  const std::vector<std::string>& warnings() const { return warnings_; }

  /// The sample in the order, types and shapes of the model's inputs. Fails if it does not fit.
  std::vector<Tensor> load(size_t index) const;

 private:
  struct Entry {
    std::string label;
    std::string stem;
    std::function<NamedTensors()> read;
    std::filesystem::path file;
    size_t number = 0;
  };

  struct Listing {
    std::vector<Entry> entries;
    /// Of all samples.
    std::set<std::string> keys;
    std::vector<std::string> warnings;
  };

  Samples(Listing listing, std::vector<Port> inputs, Feeding feeding);
  static Listing list_folder(const std::filesystem::path& folder, const std::vector<Port>& inputs,
                             const Feeding& feeding);
  static Listing list_file(const std::filesystem::path& path, const std::vector<Port>& inputs,
                           const Feeding& feeding);
  static Entry numbered(size_t number, std::function<NamedTensors()> read);

  std::vector<Entry> entries_;
  std::vector<Port> inputs_;
  Feeding feeding_;
  std::vector<std::string> warnings_;
};

/// A hash of a loaded sample, which is the same for its repeats.
size_t fingerprint_of(std::span<const Tensor> sample);

/// Writes a NumPy .npz file, atomically. NumPy has no bf16, so that is written as fp32.
void save_npz(const std::filesystem::path& path, const NamedTensors& tensors);

}  // namespace narrowcast
