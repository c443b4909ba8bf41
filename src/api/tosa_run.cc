#include <nlohmann/json.hpp>

#include "analysis/tosa_trace.h"
#include "api/load.h"
#include "base/errors.h"
#include "base/files.h"
#include "narrowcast/tosa.h"
#include "samples/conform.h"
#include "samples/numpy_files.h"
#include "tensor/views.h"

namespace narrowcast {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using Extent = TosaRunOptions::Extent;

bool asks_for_bounds(const json& descriptor) {
  const json::json_pointer stated("/test_requirements/bounds_file_required");
  if (descriptor.contains(stated)) return descriptor[stated];
  // Older descriptors say so only by how they are to be checked.
  return std::ranges::any_of(
      descriptor.value(json::json_pointer("/meta/compliance/tensors"), json::object()),
      [](const json& tensor) {
        const std::string mode = tensor.value("mode", "");
        return mode == "DOT_PRODUCT" || mode == "ABS_ERROR" || mode == "FP_SPECIAL";
      });
}

// The path for each of `ports`, in their order.
std::vector<fs::path> paths_for(const TosaTest::Files& files, const fs::path& folder,
                                const std::vector<Port>& ports) {
  if (files.names.size() != files.paths.size())
    fail("there are {} names for {} files", files.names.size(), files.paths.size());
  for (const std::string& name : files.names) position_of(name, ports, "there is a file for");
  std::vector<fs::path> paths;
  for (const Port& port : ports) {
    const auto found = std::ranges::find(files.names, port.name);
    if (found == files.names.end()) fail("there is no file for {}", in_quotes(port.name));
    paths.push_back(folder / files.paths[found - files.names.begin()]);
  }
  return paths;
}

Tensor with_same_bits(const Tensor& array, DType dtype) {
  const Tensor dense = array.contiguous();
  return Tensor::copy_of(dtype, dense.shape(), dense.data(), dense.bytes());
}

// TOSA's integers have no sign of their own, and E5M2 is stored as unsigned bytes.
Tensor read_array(const fs::path& path, const Port& port) {
  const MappedFile file = map_file(path);
  return with_context(printable(path.string()), [&] {
    Tensor array = parse_npy(file.bytes, file.owner, port.dtype);
    const bool is_bits = array.dtype() == DType::kU8
                             ? port.dtype == DType::kI8 || is_minifloat(port.dtype)
                             : array.dtype() == DType::kU16 && port.dtype == DType::kI16;
    if (is_bits) array = with_same_bits(array, port.dtype);
    // The reference model reads the elements, whatever the shape.
    if (port.shape && port.shape->elements() == array.size()) array = reshaped(array, *port.shape);
    return conform({{port.name, array}}, {port})[0].clone();
  });
}

void write_array(const fs::path& path, const Tensor& tensor) {
  Tensor stored = tensor;
  if (tensor.dtype() == DType::kF8E5) stored = with_same_bits(tensor, DType::kU8);
  if (tensor.dtype() == DType::kI4) stored = tensor.contiguous(DType::kI8);
  replace_file(path, format_npy(stored, Foreign::kAsBytes));
}

std::vector<Port> ports_of(const NamedTensors& tensors) {
  std::vector<Port> ports;
  for (const auto& [name, tensor] : tensors)
    ports.push_back({name, tensor.dtype(), tensor.shape()});
  return ports;
}

// An output with no magnitudes of its own stands for them itself.
std::vector<Tensor> bounds_of(const Model& model, const NamedTensors& inputs, int threads) {
  ThreadPool pool(threads);
  analysis::TosaTrace trace(model.module());
  trace.run(conform(inputs, model.inputs()), {}, pool);
  std::vector<Tensor> bounds;
  for (const auto& subject : trace.subjects()) {
    const Tensor reference = trace.reference(subject);
    const bool has_own = subject.node && !analysis::is_exact(model.module(), *subject.node);
    const Tensor own =
        has_own ? analysis::bound_magnitudes(trace.step(subject), reference, pool) : Tensor{};
    bounds.push_back(trace.as_output(subject, own ? own : reference).clone());
  }
  return bounds;
}

}  // namespace

NamedTensors TosaTest::Files::read(const fs::path& folder, const std::vector<Port>& ports) const {
  const std::vector<fs::path> ordered = paths_for(*this, folder, ports);
  NamedTensors tensors;
  for (size_t i = 0; i < ports.size(); ++i)
    tensors[ports[i].name] = read_array(ordered[i], ports[i]);
  return tensors;
}

TosaTest TosaTest::read(const fs::path& descriptor) {
  const MappedFile file = map_file(descriptor);
  try {
    const json fields = json::parse(file.bytes);
    const auto files = [&](const std::string& kind) {
      const std::vector<std::string> none;
      return Files{fields.value(kind + "_name", none), fields.value(kind + "_file", none)};
    };
    return {descriptor.has_parent_path() ? descriptor.parent_path() : ".",
            fields.value("tosa_file", ""),
            files("ifm"),
            files("ofm"),
            files("variable"),
            asks_for_bounds(fields),
            descriptor};
  } catch (const json::exception& error) {
    fail("{}: expected a test descriptor: {}", printable(descriptor.string()),
         printable(error.what()));
  }
}

void run_tosa_test(const TosaTest& test, const TosaRunOptions& options) {
  if (test.graph.empty()) fail("name the graph, with --test_desc or --tosa_file");
  const Model model = load_tosa(test.folder / test.graph, options.level);
  if (options.extent == Extent::kValidate) return;
  const NamedTensors inputs = test.inputs.read(test.folder, model.inputs());
  if (options.extent == Extent::kReadInputs) return;

  const fs::path& folder = options.output_folder.empty() ? test.folder : options.output_folder;
  const std::vector<fs::path> paths = paths_for(test.outputs, folder, model.outputs());
  std::vector<fs::path> sources = paths_for(test.inputs, test.folder, model.inputs());
  sources.push_back(test.folder / test.graph);
  if (!test.descriptor.empty()) sources.push_back(test.descriptor);
  check_distinct(paths, sources);
  Session session(model, options.session);
  const std::vector<Port> variables = ports_of(session.variables());
  const bool keeps_variables = options.reads_variables || !test.variables.names.empty();
  const auto variable_paths =
      keeps_variables ? paths_for(test.variables, test.folder, variables) : std::vector<fs::path>();
  if (options.reads_variables) session.reset_variables(test.variables.read(test.folder, variables));
  const std::vector<Tensor> results = session.run(inputs);
  if (options.extent == Extent::kRun) return;

  const bool with_bounds = test.wants_bounds && options.session.mode == Mode::kPrecise;
  const auto bounds =
      with_bounds ? bounds_of(model, inputs, options.session.threads) : std::vector<Tensor>();
  fs::create_directories(folder);
  for (size_t i = 0; i < paths.size(); ++i) {
    write_array(paths[i], results[i]);
    if (with_bounds)
      write_array(paths[i].parent_path() / ("bounds_" + paths[i].filename().string()), bounds[i]);
  }
  const NamedTensors state = session.variables();
  for (size_t i = 0; i < variable_paths.size(); ++i)
    write_array(variable_paths[i], state.at(variables[i].name));
}

}  // namespace narrowcast
