#include "samples/sample_folders.h"

#include <fmt/format.h>

#include <cstring>
#include <set>

#include "base/errors.h"
#include "base/files.h"
#include "base/function_ref.h"
#include "narrowcast/interruption.h"
#include "samples/conform.h"
#include "samples/numpy_files.h"
#include "samples/sample_files.h"

namespace narrowcast {
namespace {

namespace fs = std::filesystem;

// Whether the array that `read` returns could be one of `inputs`.
bool could_be_input(FunctionRef<Tensor()> read, const std::vector<Port>& inputs) {
  return std::ranges::any_of(inputs, [&](const Port& port) {
    try {
      conform({{port.name, read()}}, {port});
      return true;
    } catch (const Error&) {
      return false;
    }
  });
}

// True if none of its arrays is named like an input, or could be one under a wrong name.
bool is_stray_npz(const fs::path& path, const std::vector<Port>& inputs) {
  const MappedFile file = map_file(path);
  NpzReader archive = with_context(printable(path.string()), [&] { return NpzReader(file); });
  const auto& keys = archive.members();
  const auto is_named = [&](const Port& port) { return keys.contains(port.name); };
  if (keys.empty() || keys.contains(kUnnamedKey) || std::ranges::any_of(inputs, is_named))
    return false;
  return std::ranges::none_of(keys, [&](const auto& entry) {
    return could_be_input([&] { return archive.read(entry.first).decoded(); }, inputs);
  });
}

// Beside .npz samples, a file that could not be one holds something else, such as labels.
void drop_strays(std::vector<fs::path>& paths, const std::vector<Port>& inputs) {
  const auto is_npz = [](const fs::path& path) {
    return has_extension(path, ".npz") && is_numpy_file(path);
  };
  std::vector<fs::path> kept = paths;
  // Files whose names differ only in their digits are a series, and one sample vouches for the
  // rest.
  std::set<std::string> series_of_samples;
  std::erase_if(kept, [&](const fs::path& path) {
    std::string series = path.filename();
    std::erase_if(series, [](char c) { return c >= '0' && c <= '9'; });
    if (!is_npz(path) || series_of_samples.contains(series)) return false;
    if (is_stray_npz(path, inputs)) return true;
    series_of_samples.insert(series);
    return false;
  });
  if (std::ranges::none_of(kept, is_npz)) return;
  std::erase_if(kept, [&](const fs::path& path) {
    if (!has_extension(path, ".npy")) return false;
    const auto read = [&] {
      const MappedFile file = map_file(path);
      return parse_npy(file.bytes, file.owner);
    };
    if (inputs.size() == 1 && could_be_input(read, inputs)) {
      fail("{} could be a sample or not, as the others are .npz files; move it, or save it as one",
           printable(path.string()));
    }
    return true;
  });
  paths = std::move(kept);
}

// Without hidden files, and with 2.npz before 10.npz.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (!entry.path().filename().string().starts_with('.')) paths.push_back(entry.path());
  }
  if (error) fail("cannot read {}: {}", printable(folder.string()), error.message());
  std::ranges::sort(paths, [](const fs::path& a, const fs::path& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
  return paths;
}

// Nobody would take a file of these kinds for a sample.
bool is_paperwork(const fs::path& path) {
  constexpr const char* kExtensions[] = {"",    ".db", ".html", ".ini",  ".json", ".log",  ".md",
                                         ".py", ".sh", ".onnx", ".tosa", ".txt",  ".yaml", ".yml"};
  return std::ranges::any_of(kExtensions,
                             [&](const char* one) { return has_extension(path, one); });
}

class FolderWalk {
 public:
  FolderWalk(fs::path root, const std::vector<Port>& needed)
      : root_(std::move(root)), needed_(needed) {}

  SampleFolder run() {
    visit(root_);
    if (!nested_.empty()) {
      warn(fmt::format("samples were read from the sub-folders {}", list_some(nested_)));
    }
    if (!left_out_.empty()) {
      warn(fmt::format("left out {}; a sample in a folder is one .npz or .npy file that holds {}",
                       list_some(left_out_), list_names(needed_)));
    }
    return std::move(found_);
  }

 private:
  void visit(const fs::path& folder) {
    Interruption::check();
    std::error_code unreadable;
    if (!visited_.insert(fs::canonical(folder, unreadable)).second) return;
    const std::vector<fs::path> entries = entries_of(folder);
    const std::vector<fs::path> own =
        folder == root_ ? samples_among(entries) : if_fitting(entries);
    if (folder != root_ && !own.empty()) nested_.push_back(folder.lexically_relative(root_));
    found_.samples.insert(found_.samples.end(), own.begin(), own.end());
    const std::set<fs::path> taken(own.begin(), own.end());
    // Beside samples, a sub-folder may well hold their targets, or older ones.
    const bool descends = folder != root_ || own.empty();
    for (const fs::path& path : entries) {
      if (taken.contains(path)) continue;
      if (fs::is_directory(path, unreadable) && !is_test_data_set(path)) {
        if (descends) {
          visit_or_leave_out(path);
        } else {
          left_out_.push_back(path.lexically_relative(root_));
        }
      } else if (is_test_data_set(path) || !is_paperwork(path)) {
        left_out_.push_back(path.lexically_relative(root_));
      }
    }
  }

  void visit_or_leave_out(const fs::path& folder) {
    try {
      visit(folder);
    } catch (const Error&) {
      left_out_.push_back(folder.lexically_relative(root_));
    }
  }

  std::vector<fs::path> samples_among(std::vector<fs::path> paths) const {
    drop_strays(paths, needed_);
    std::erase_if(paths, [](const fs::path& path) {
      return !is_numpy_file(path) && !is_test_data_set(path);
    });
    return paths;
  }

  // A sub-folder may hold anything, such as labels or results, so its first sample must fit.
  std::vector<fs::path> if_fitting(const std::vector<fs::path>& entries) const {
    try {
      std::vector<fs::path> paths = samples_among(entries);
      if (!paths.empty()) conform(read_sample(paths[0], needed_, {}), needed_);
      return paths;
    } catch (const Error&) {
      return {};
    }
  }

  void warn(std::string_view text) {
    found_.warnings.push_back(fmt::format("{}: {}", printable(root_.string()), text));
  }

  fs::path root_;
  const std::vector<Port>& needed_;
  SampleFolder found_;
  // Links may lead to one folder twice, or in a circle.
  std::set<fs::path> visited_;
  std::vector<std::string> nested_;
  std::vector<std::string> left_out_;
};

}  // namespace

SampleFolder find_samples(const fs::path& folder, const std::vector<Port>& needed) {
  return is_test_data_set(folder) ? SampleFolder{{folder}} : FolderWalk(folder, needed).run();
}

std::string list_some(const std::vector<std::string>& names) {
  constexpr size_t kMostNamed = 6;
  std::vector<Port> named;
  for (size_t i = 0; i < std::min(kMostNamed, names.size()); ++i) named.push_back({names[i]});
  const size_t others = names.size() - named.size();
  return list_names(named) + (others > 0 ? fmt::format(" and {} more", others) : "");
}

}  // namespace narrowcast
