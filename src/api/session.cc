#include "narrowcast/session.h"

#include "api/stateful_program.h"
#include "backends/cpu/compile.h"
#include "base/errors.h"
#include "base/files.h"
#include "base/processors.h"
#include "kernels/isa.h"
#include "reference/reference.h"
#include "samples/conform.h"
#include "samples/links.h"
#include "samples/numpy_files.h"

namespace narrowcast {
namespace {

namespace fs = std::filesystem;

std::unique_ptr<runtime::Program> compile(ir::Module module, Mode mode) {
  if (mode == Mode::kFast) return cpu::compile(std::move(module));
  if (module.is_tosa())
    return cpu::compile_integers_only(
        module, mode == Mode::kStrict ? Rounding::kEveryNode : Rounding::kNone);
  return mode == Mode::kStrict ? reference::compile_strict(module)
                               : reference::compile_precise(module);
}

// The tensors in a sequence may have any shapes.
bool fits(const Tensor& input, const Port& port) {
  if (!input) return is_optional(port.dtype);
  return input.dtype() == present(port.dtype) &&
         (is_sequence(port.dtype) || port.admits(input.shape()));
}

// As in ONNX Runtime, a scalar may be given with the shape [1]. Empty if none is.
std::vector<Tensor> with_scalars(std::span<const Tensor> inputs, const std::vector<Port>& ports) {
  std::vector<Tensor> fitted;
  for (size_t i = 0; i < std::min(inputs.size(), ports.size()); ++i) {
    const Tensor& input = inputs[i];
    if (ports[i].shape != Shape{} || is_sequence(ports[i].dtype) || !input || input.rank() == 0 ||
        input.size() != 1 || input.dtype() != present(ports[i].dtype)) {
      continue;
    }
    if (fitted.empty()) fitted.assign(inputs.begin(), inputs.end());
    fitted[i] = input.view({}, {});
  }
  return fitted;
}

void check_inputs(std::span<const Tensor> inputs, const std::vector<Port>& ports) {
  if (inputs.size() != ports.size()) {
    fail("got {} inputs; expected {}", inputs.size(), list_names(ports));
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!fits(inputs[i], ports[i])) refuse_input(inputs[i], ports[i]);
  }
}

}  // namespace

struct Session::Impl {
  Impl(ir::Module module, const SessionOptions& options)
      : inputs(module.inputs), outputs(module.outputs), pool(options.threads) {
    if (module.variables.empty()) {
      program = compile(std::move(module), options.mode);
      return;
    }
    const auto compiler = [&](ir::Module linked) {
      return compile(std::move(linked), options.mode);
    };
    auto stateful = std::make_unique<StatefulProgram>(std::move(module), options.mode, compiler);
    with_variables = stateful.get();
    program = std::move(stateful);
  }

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  ThreadPool pool;
  /// Its weights are packed for this one.
  int instruction_set = kernels::instruction_set_index();
  std::unique_ptr<runtime::Program> program;
  /// The same program, if the model has variables.
  StatefulProgram* with_variables = nullptr;
};

Session::Session(Model model, const SessionOptions& options) {
  ir::Module module = Model(std::move(model)).module();
  impl_ = std::make_shared<Impl>(std::move(module), options);
}

const std::vector<Port>& Session::inputs() const { return impl_->inputs; }

const std::vector<Port>& Session::outputs() const { return impl_->outputs; }

std::vector<Tensor> Session::run(std::span<const Tensor> inputs) const {
  std::vector<Tensor> fitted = with_scalars(inputs, impl_->inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].dtype() != DType::kBool || impl_->program->takes_any_byte_for_true(i)) continue;
    if (fitted.empty()) fitted.assign(inputs.begin(), inputs.end());
    fitted[i] = with_valid_bools(fitted[i]);
  }
  if (!fitted.empty()) inputs = fitted;
  check_inputs(inputs, impl_->inputs);
  const InstructionSetScope scope(impl_->instruction_set);
  return impl_->program->run(inputs, impl_->pool);
}

std::vector<Tensor> Session::run(const NamedTensors& inputs) const {
  const std::vector<Port>& ports = impl_->inputs;
  const auto is_given = [&](const Port& port) { return inputs.contains(port.name); };
  if (std::ranges::count_if(ports, is_given) < std::ssize(inputs)) {
    for (const auto& [name, tensor] : inputs) position_of(name, ports, "the model has no input");
  }
  std::vector<Tensor> ordered;
  ordered.reserve(ports.size());
  for (const Port& port : ports) {
    const bool left_out = is_optional(port.dtype) && !inputs.contains(port.name);
    ordered.push_back(left_out ? Tensor{} : find_input(inputs, port));
  }
  return run(ordered);
}

NamedTensors Session::variables() const {
  return impl_->with_variables ? impl_->with_variables->variables() : NamedTensors{};
}

void Session::reset_variables(const NamedTensors& values) {
  if (impl_->with_variables) return impl_->with_variables->reset(values);
  for (const auto& [name, tensor] : values) position_of(name, {}, "the model has no variable");
}

std::vector<fs::path> Session::run_to_folder(const Samples& samples, const fs::path& folder,
                                             const Progress& progress) const {
  std::vector<fs::path> paths;
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    samples.load(sample);  // A bad file is reported before any is written.
    paths.push_back(folder / (samples.stem(sample) + ".npz"));
  }
  check_distinct(paths, samples.files());
  const InstructionSetScope scope(impl_->instruction_set);
  const auto state = impl_->program->start(links_of(samples, outputs()));
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("cannot create {}: {}", printable(folder.string()), error.message());
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    if (progress) progress("running", sample, samples.size());
    const std::vector<Tensor> inputs = samples.load(sample);
    const auto results = with_context(samples.label(sample), [&] {
      check_inputs(inputs, impl_->inputs);
      return state->run(inputs, impl_->pool);
    });
    NamedTensors named;
    for (size_t i = 0; i < results.size(); ++i) named[outputs()[i].name] = results[i];
    save_npz(paths[sample], named, Sync::kLater);
  }
  return paths;
}

std::vector<std::string> instruction_sets() { return kernels::instruction_sets(); }

void use_instruction_set(std::string_view name) { kernels::use_instruction_set(name); }

InstructionSetScope::InstructionSetScope(const std::optional<std::string>& name)
    : InstructionSetScope(name ? kernels::find_instruction_set(*name) : thread_instruction_set) {}

InstructionSetScope::InstructionSetScope(int index)
    : outer_(std::exchange(thread_instruction_set, index)) {}

InstructionSetScope::~InstructionSetScope() { thread_instruction_set = outer_; }

}  // namespace narrowcast
