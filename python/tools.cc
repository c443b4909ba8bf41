#include "tools.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "gil.h"
#include "language_bindings.h"

namespace nb = nanobind;

namespace narrowcast {
namespace {

using PythonRun = std::function<std::vector<Tensor>(std::vector<Tensor>)>;
using PythonLoad = std::function<PythonRun(Model)>;
using Path = std::filesystem::path;

nb::object open_tokenizer(const Path& folder) {
  return nb::module_::import_("narrowcast._text").attr("Tokenizer")(folder);
}

std::optional<cli::Exported> export_model(const Path& model, const std::optional<Path>& data,
                                          const std::optional<std::string>& task, TargetId target,
                                          const std::optional<Path>& narrowed) {
  const nb::object made =
      nb::module_::import_("narrowcast._hub")
          .attr("prepare_for_command")(model, data, task, info_of(target).name, narrowed);
  if (made.is_none()) return std::nullopt;
  return cli::Exported{nb::cast<Path>(made.attr("model")),
                       nb::cast<std::optional<Path>>(made.attr("data")),
                       nb::cast<std::vector<Path>>(made.attr("sources")),
                       nb::cast<std::vector<std::string>>(made.attr("warnings"))};
}

}  // namespace

// nanobind's functions take the GIL when they are called, copied or dropped.
std::vector<Engine> engines_of(nb::handle pairs) {
  std::vector<Engine> engines;
  for (auto& pair : nb::cast<std::vector<std::pair<std::string, PythonLoad>>>(pairs)) {
    const auto load = [load = std::move(pair.second)](const Model& model) -> EngineRun {
      return [run = with_own_errors([&] { return load(model); })](std::span<const Tensor> inputs) {
        return with_own_errors([&] { return run({inputs.begin(), inputs.end()}); });
      };
    };
    engines.push_back({pair.first, load});
  }
  return engines;
}

cli::PythonTools python_tools() {
  return {
      [](const Path& folder) {
        return in_python([&] { return tokenizer_of(open_tokenizer(folder)); });
      },
      [](const Path& folder, const Path& file) {
        return in_python([&] {
          return nb::cast<std::vector<Tokens>>(open_tokenizer(folder).attr("encode_file")(file));
        });
      },
      [](TargetId target, int threads) {
        return in_python([&] {
          return engines_of(nb::module_::import_("narrowcast._targets")
                                .attr("engines_for")(info_of(target).name, threads));
        });
      },
      [](const auto&... arguments) {
        return in_python([&] { return export_model(arguments...); });
      }};
}

}  // namespace narrowcast
