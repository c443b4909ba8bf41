#define MINIZ_NO_ZLIB_COMPATIBLE_NAMES  // zlib itself is used in this folder too.
#include <miniz.h>
#include <zlib.h>

#include <span>

#include "base/errors.h"
#include "narrowcast/interruption.h"
#include "samples/numpy_files.h"
#include "samples/tensor_file.h"
#include "tensor/paging.h"

// miniz sums a byte at a time, which would be most of the time that an .npz file takes. The dynamic
// linker gives it this definition in place of its own.
extern "C" mz_ulong mz_crc32(mz_ulong crc, const unsigned char* ptr, size_t buf_len) {
  return crc32_z(crc, ptr, buf_len);
}

namespace narrowcast {

class NpzReader::Archive {
 public:
  Archive() = default;
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;
  ~Archive() { mz_zip_end(&zip_); }

  mz_zip_archive* get() { return &zip_; }
  void check(bool succeeded, std::string_view problem) {
    if (!succeeded) fail("{} ({})", problem, mz_zip_get_error_string(mz_zip_get_last_error(&zip_)));
  }

 private:
  mz_zip_archive zip_{};
};

namespace {

using Archive = NpzReader::Archive;

// miniz will not write a name that starts with a slash, as PyTorch's do and as NumPy would. Such a
// member is written under a stand-in, and its name is mended here in both of its headers.
void restore_slashes(std::span<char> file, const NamedTensors& tensors) {
  constexpr size_t kNameInLocalHeader = 30;
  constexpr size_t kNameInCentralHeader = 46;
  Archive archive;
  mz_zip_reader_init_mem(archive.get(), file.data(), file.size(), 0);
  mz_uint index = 0;
  for (const auto& [name, tensor] : tensors) {
    mz_zip_archive_file_stat member{};
    ensure(mz_zip_reader_file_stat(archive.get(), index++, &member), "a new archive can be read");
    if (!name.starts_with('/')) continue;
    const size_t directory = archive.get()->m_central_directory_file_ofs;
    file[member.m_local_header_ofs + kNameInLocalHeader] = '/';
    file[directory + member.m_central_dir_ofs + kNameInCentralHeader] = '/';
  }
}

}  // namespace

NpzReader::NpzReader(MappedFile file)
    : file_(std::move(file)), archive_(std::make_unique<Archive>()) {
  mz_zip_archive* zip = archive_->get();
  archive_->check(mz_zip_reader_init_mem(zip, file_.bytes.data(), file_.bytes.size(), 0),
                  "expected a NumPy .npz file");
  for (mz_uint index = 0; index < mz_zip_reader_get_num_files(zip); ++index) {
    std::string name(mz_zip_reader_get_filename(zip, index, nullptr, 0), '\0');
    mz_zip_reader_get_filename(zip, index, name.data(), name.size());
    name.resize(std::strlen(name.c_str()));
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    members_[name] = index;
  }
}

NpzReader::~NpzReader() = default;

StoredArray NpzReader::read(const std::string& key) {
  size_t size = 0;
  const std::shared_ptr<void> member(
      mz_zip_reader_extract_to_heap(archive_->get(), members_.at(key), &size, 0), mz_free);
  return with_context("array " + in_quotes(key), [&] {
    archive_->check(member != nullptr, "it is damaged");
    return open_npy({static_cast<const char*>(member.get()), size}, member);
  });
}

StoredArray NpzReader::spool(const std::string& key) {
  mz_zip_archive_file_stat member{};
  mz_zip_reader_file_stat(archive_->get(), members_.at(key), &member);
  if (std::cmp_less_equal(member.m_uncomp_size, kMostBytesInMemory)) return read(key);
  return with_context("array " + in_quotes(key), [&] {
    std::unique_ptr<mz_zip_reader_extract_iter_state, decltype(&mz_zip_reader_extract_iter_free)>
        reader(mz_zip_reader_extract_iter_new(archive_->get(), members_.at(key), 0),
               mz_zip_reader_extract_iter_free);
    archive_->check(reader != nullptr, "it is damaged");
    PendingFile unpacked = temporary_file();
    std::string piece(size_t{1} << 20, '\0');
    while (const size_t count =
               mz_zip_reader_extract_iter_read(reader.get(), piece.data(), piece.size())) {
      unpacked.append({piece.data(), count});
      release_file_pages(file_);
      Interruption::check();
    }
    // This is where the length and the checksum are compared.
    archive_->check(mz_zip_reader_extract_iter_free(reader.release()), "it is damaged");
    return open_npy(unpacked.map());
  });
}

void save_npz(const std::filesystem::path& path, const NamedTensors& tensors, Sync sync) {
  Archive archive;
  const std::string problem = "cannot write " + printable(path.string());
  archive.check(mz_zip_writer_init_heap(archive.get(), 0, 0), problem);
  for (const auto& [name, tensor] : tensors) {
    const std::string member = format_npy(tensor);
    const std::string stored = (name.starts_with('/') ? "_" + name.substr(1) : name) + ".npy";
    archive.check(mz_zip_writer_add_mem(archive.get(), stored.c_str(), member.data(), member.size(),
                                        MZ_NO_COMPRESSION),
                  problem);
  }
  void* bytes = nullptr;
  size_t size = 0;
  archive.check(mz_zip_writer_finalize_heap_archive(archive.get(), &bytes, &size), problem);
  const std::shared_ptr<void> owner(bytes, mz_free);
  restore_slashes({static_cast<char*>(bytes), size}, tensors);
  replace_file(path, {static_cast<const char*>(bytes), size}, sync);
}

void save_npz(const std::filesystem::path& path, const NamedTensors& tensors) {
  save_npz(path, tensors, Sync::kNow);
}

}  // namespace narrowcast
