#include "narrowcast/tosa.h"

#include "api/judge.h"
#include "api/load.h"
#include "base/errors.h"
#include "base/files.h"
#include "samples/conform.h"
#include "tosa/compliance.h"
#include "tosa/test_files.h"

namespace narrowcast {
namespace {

namespace fs = std::filesystem;

std::vector<Port> ports_like(const NamedTensors& tensors) {
  std::vector<Port> ports;
  for (const auto& [name, tensor] : tensors)
    ports.push_back({name, tensor.dtype(), tensor.shape()});
  return ports;
}

std::vector<Tensor> output_bounds(const Model& model, const NamedTensors& inputs, int threads) {
  ThreadPool pool(threads);
  return tosa::output_bounds(model.module(), conform(inputs, model.inputs()), pool);
}

}  // namespace

void run_tosa_test(const TosaTest& test, const TosaRunOptions& options) {
  using Extent = TosaRunOptions::Extent;
  if (test.graph.empty()) fail("name the graph, with --test_desc or --tosa_file");
  const Model model = load_tosa(test.folder / test.graph, options.level);
  if (options.extent == Extent::kValidate) return;
  const NamedTensors inputs = test.inputs.read(test.folder, model.inputs());
  if (options.extent == Extent::kReadInputs) return;

  const fs::path& folder = options.output_folder.empty() ? test.folder : options.output_folder;
  const std::vector<fs::path> paths = tosa::paths_for(test.outputs, folder, model.outputs());
  std::vector<fs::path> sources = tosa::paths_for(test.inputs, test.folder, model.inputs());
  sources.push_back(test.folder / test.graph);
  if (!test.descriptor.empty()) sources.push_back(test.descriptor);
  check_distinct(paths, sources);
  Session session(model, options.session);
  const std::vector<Port> variables = ports_like(session.variables());
  const bool keeps_variables = options.reads_variables || !test.variables.names.empty();
  const auto variable_paths = keeps_variables
                                  ? tosa::paths_for(test.variables, test.folder, variables)
                                  : std::vector<fs::path>();
  if (options.reads_variables) session.reset_variables(test.variables.read(test.folder, variables));
  const std::vector<Tensor> results = session.run(inputs);
  if (options.extent == Extent::kRun) return;

  const bool with_bounds = test.wants_bounds && options.session.mode == Mode::kPrecise;
  const auto bounds =
      with_bounds ? output_bounds(model, inputs, options.session.threads) : std::vector<Tensor>();
  fs::create_directories(folder);
  for (size_t i = 0; i < paths.size(); ++i) {
    tosa::write_array(paths[i], results[i]);
    if (with_bounds)
      tosa::write_array(paths[i].parent_path() / ("bounds_" + paths[i].filename().string()),
                        bounds[i]);
  }
  const NamedTensors state = session.variables();
  for (size_t i = 0; i < variable_paths.size(); ++i)
    tosa::write_array(variable_paths[i], state.at(variables[i].name));
}

std::vector<Port> wide_outputs(const Model& model) {
  std::vector<Port> ports = model.outputs();
  for (Port& port : ports) {
    if (is_float(port.dtype) || is_minifloat(port.dtype)) port.dtype = DType::kF64;
  }
  return ports;
}

Compliance verify_outputs(const Model& model, const Samples& samples, const Samples& outputs,
                          const Judging& judging) {
  if (!model.module().is_tosa()) fail("only a TOSA model has bounds by which to judge outputs");
  ThreadPool pool(judging.threads);
  return tosa::judge_outputs(model.module(), samples, outputs, budget_of(judging, format_of(model)),
                             progress_of(judging), pool);
}

}  // namespace narrowcast
