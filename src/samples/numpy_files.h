#pragma once

#include <string_view>

#include "samples/stored_array.h"

namespace narrowcast {

/// Reads the .npy format, in either byte order and either memory order. `owner` keeps `bytes`
/// alive. Elements that NumPy knows only as bytes are taken for `expected`, if it has their size.
Tensor parse_npy(std::string_view bytes, std::shared_ptr<void> owner,
                 DType expected = DType::kNone);

/// The same, without decoding the elements yet.
StoredArray open_npy(std::string_view bytes, std::shared_ptr<void> owner,
                     DType expected = DType::kNone);
/// `file` must be a real mapping.
StoredArray open_npy(const MappedFile& file);

/// How to write a type that NumPy lacks.
enum class Foreign : uint8_t { kAsFloats, kAsBytes };
std::string format_npy(const Tensor& tensor, Foreign foreign = Foreign::kAsFloats);

void save_npz(const std::filesystem::path& path, const NamedTensors& tensors, Sync sync);

/// Reads an .npz file, one array at a time.
class NpzReader {
 public:
  /// Unless `file.owner` is null, it must be a real mapping.
  explicit NpzReader(MappedFile file);
  NpzReader(const NpzReader&) = delete;
  NpzReader& operator=(const NpzReader&) = delete;
  ~NpzReader();

  /// The position of each array in the archive, by its key.
  const std::map<std::string, uint32_t>& members() const { return members_; }

  /// Unpacks an array into memory.
  StoredArray read(const std::string& key);
  /// The same, but a large one is unpacked into a temporary file.
  StoredArray spool(const std::string& key);

  class Archive;

 private:
  MappedFile file_;
  std::unique_ptr<Archive> archive_;
  std::map<std::string, uint32_t> members_;
};

}  // namespace narrowcast
