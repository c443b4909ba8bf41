#include <fmt/format.h>
#include <google/protobuf/io/coded_stream.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/errors.h"
#include "narrowcast/interruption.h"
#include "onnx_io/export.h"
#include "onnx_io/import.h"
#include "onnx_io/onnx_io.h"
#include "tensor/paging.h"

// A model and its external data cannot be replaced in one atomic step. So the data file is named
// after its contents and never overwrites different data, and renaming the model commits both.
namespace narrowcast::onnx_io {
namespace {

namespace fs = std::filesystem;

// The encoded size of a field that holds `bytes`, with its tag and its length.
int64_t field_size(uint64_t bytes) {
  return static_cast<int64_t>(1 + google::protobuf::io::CodedOutputStream::VarintSize64(bytes) +
                              bytes);
}

int64_t size_as_one_file(const Export& exported) {
  const onnx::GraphProto& graph = exported.model.graph();
  size_t graph_size = graph.ByteSizeLong();
  for (const auto& [index, tensor] : exported.bulk) {
    const size_t bare = graph.initializer(index).ByteSizeLong();
    const int64_t data = field_size(stored_bytes(tensor.dtype(), tensor.shape()));
    graph_size += field_size(bare + data) - field_size(bare);
  }
  return static_cast<int64_t>(exported.model.ByteSizeLong()) - field_size(graph.ByteSizeLong()) +
         field_size(graph_size);
}

void for_each_bulk(Export& exported, FunctionRef<void(onnx::TensorProto&, std::string_view)> take) {
  for (const auto& [index, tensor] : exported.bulk) {
    Interruption::check();
    const Tensor stored = as_stored(tensor);
    take(*exported.model.mutable_graph()->mutable_initializer(index),
         {stored.data<char>(), static_cast<size_t>(stored.bytes())});
    release_pages(tensor);
  }
}

std::string as_one_file(Export& exported) {
  for_each_bulk(exported, [](onnx::TensorProto& proto, std::string_view bytes) {
    proto.mutable_raw_data()->assign(bytes);
  });
  return exported.model.SerializeAsString();
}

void set_external(onnx::TensorProto& proto, const char* key, const std::string& value) {
  proto.set_data_location(onnx::TensorProto::EXTERNAL);
  onnx::StringStringEntryProto& entry = *proto.add_external_data();
  entry.set_key(key);
  entry.set_value(value);
}

std::string data_name(const fs::path& model, uint64_t hash) {
  return fmt::format("{}.{:016x}.data", model.filename().string(), hash);
}

// Writes the weights of the model at `path`, and returns the path that they are to have.
fs::path write_data(Export& exported, const fs::path& path, PendingFile& file) {
  constexpr int64_t kPage = 4096;  // Readers map each tensor from the start of one.
  int64_t size = 0;
  uint64_t hash = 0;
  for_each_bulk(exported, [&](onnx::TensorProto& proto, std::string_view bytes) {
    const int64_t offset = round_up(size, kPage);
    file.append(std::string(offset - size, 0));
    file.append(bytes);
    size = offset + std::ssize(bytes);
    hash = (hash * 0x9e3779b97f4a7c15) + std::hash<std::string_view>()(bytes);
    set_external(proto, "offset", std::to_string(offset));
    set_external(proto, "length", std::to_string(bytes.size()));
  });
  const std::string name = data_name(path, hash);
  for (const Export::Bulk& bulk : exported.bulk) {
    set_external(*exported.model.mutable_graph()->mutable_initializer(bulk.initializer), "location",
                 name);
  }
  return path.parent_path() / name;
}

// The files that write_data named for `path`, and that the model there reads.
std::vector<fs::path> own_data_of(const fs::path& path) {
  std::vector<fs::path> found;
  if (access(path.c_str(), R_OK) != 0) return found;
  const size_t hash_start = path.filename().string().size() + 1;
  std::error_code unreadable;
  for (const auto& entry : fs::directory_iterator(fs::absolute(path).parent_path(), unreadable)) {
    const std::string name = entry.path().filename();
    if (name.size() < hash_start) continue;
    const uint64_t hash = std::strtoull(name.c_str() + hash_start, nullptr, 16);
    if (name == data_name(path, hash) &&
        map_file(path).bytes.find(name) != std::string_view::npos) {
      found.push_back(entry.path());
    }
  }
  return found;
}

// Whether a copy of the model at `path` lies beside it, and so reads the same data.
bool has_copy(const fs::path& path) {
  std::error_code unreadable;
  for (const auto& entry : fs::directory_iterator(fs::absolute(path).parent_path(), unreadable)) {
    // A symbolic link will lead to the new model.
    if (entry.path().filename() != path.filename() && !entry.is_symlink(unreadable) &&
        entry.file_size(unreadable) == fs::file_size(path) &&
        access(entry.path().c_str(), R_OK) == 0 &&
        map_file(entry.path()).bytes == map_file(path).bytes) {
      return true;
    }
  }
  return false;
}

fs::path save_with_data(Export& exported, const fs::path& path) {
  PendingFile data(path);
  fs::path data_path = write_data(exported, path, data);
  if (std::cmp_greater(exported.model.ByteSizeLong(), kLargestFile)) {
    fail("the model takes over 2 GB even without its weights, which ONNX cannot hold");
  }
  PendingFile model(path);
  model.append(exported.model.SerializeAsString());
  model.flush();  // Whatever can find the disk full comes before the first rename.
  data.commit(data_path);
  std::error_code absent;
  if (const fs::file_status earlier = fs::status(path, absent); !absent)
    fs::permissions(data_path, earlier.permissions());
  model.commit(path);
  return data_path;
}

}  // namespace

std::string serialize(const ir::Module& module) {
  Export exported = export_module(module);
  if (const int64_t size = size_as_one_file(exported); size > kLargestFile) {
    fail("the model takes {} bytes, and one over 2 GB can only be saved to a path", size);
  }
  return as_one_file(exported);
}

void save(const ir::Module& module, const fs::path& path, std::span<const fs::path> sources,
          int64_t largest_file) {
  check_replaceable(path);
  std::vector<fs::path> earlier = own_data_of(path);
  if (!earlier.empty() && has_copy(path)) earlier.clear();
  std::vector<fs::path> needed(sources.begin(), sources.end());
  if (Export exported = export_module(module); size_as_one_file(exported) > largest_file) {
    needed.push_back(save_with_data(exported, path));
  } else {
    replace_file(path, as_one_file(exported));
  }
  std::error_code ignored;  // The new model is in place.
  for (const fs::path& file : earlier) {
    const auto is_same = [&](const fs::path& other) {
      return fs::equivalent(file, other, ignored);
    };
    if (std::ranges::none_of(needed, is_same)) fs::remove(file, ignored);
  }
}

std::pair<ir::Module, int64_t> read_back(const ir::Module& module) {
  Export exported = export_module(module);
  const int64_t size = size_as_one_file(exported);
  std::map<std::string, Tensor> weights;
  for (const auto& [index, tensor] : exported.bulk) {
    weights[exported.model.graph().initializer(index).name()] = tensor;
  }
  return {import_model(exported.model, TensorReader(std::move(weights))), size};
}

}  // namespace narrowcast::onnx_io
