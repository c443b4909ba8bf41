#include "api/stateful_program.h"

#include "samples/conform.h"

namespace narrowcast {

StatefulProgram::StatefulProgram(ir::Module module, Mode mode, Compiler compile)
    : initial_(module.inputs.size()) {
  for (const ir::Variable& variable : module.variables) {
    ir::Value& value = module.values[variable.before];
    DType& dtype = value.type.dtype;
    if (mode == Mode::kPrecise && (is_float(dtype) || is_minifloat(dtype))) dtype = DType::kF64;
    initial_.push_back(std::exchange(value.constant, {}).contiguous(dtype));
    const Port& port = ports_.emplace_back(variable.name, dtype, value.type.shape);
    links_.push_back({module.outputs.size(), module.inputs.size(), port});
    module.inputs.push_back(port);
    module.outputs.push_back(port);
    module.graph.inputs.push_back(variable.before);
    module.graph.outputs.push_back(variable.after);
  }
  program_ = compile(std::move(module));
  reset({});
}

std::vector<Tensor> StatefulProgram::run(std::span<const Tensor> inputs, ThreadPool& pool,
                                         runtime::Observer* observer) const {
  const std::scoped_lock lock(mutex_);
  std::vector<Tensor> all = start_;
  std::ranges::copy(inputs, all.begin());
  std::vector<Tensor> results = state_->run(all, pool, observer);
  results.resize(results.size() - links_.size());
  return results;
}

NamedTensors StatefulProgram::variables() const {
  const std::scoped_lock lock(mutex_);
  const std::vector<Tensor> values = state_->with_carried(start_);
  NamedTensors named;
  for (const runtime::Link& link : links_) named[link.port.name] = values[link.input].clone();
  return named;
}

void StatefulProgram::reset(const NamedTensors& values) {
  std::vector<Tensor> start = initial_;
  for (const auto& [name, tensor] : values) {
    const runtime::Link& link = links_[position_of(name, ports_, "the model has no variable")];
    start[link.input] = conform(values, {link.port})[0].clone();
  }
  const std::scoped_lock lock(mutex_);
  start_ = std::move(start);
  state_ = program_->start(links_);
}

}  // namespace narrowcast
