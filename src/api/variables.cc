#include "api/variables.h"

#include "samples/conform.h"

namespace narrowcast {

Variables::Variables(ir::Module& module, Mode mode) {
  for (const ir::Variable& variable : module.variables) {
    ir::Value& value = module.values[variable.before];
    DType& dtype = value.type.dtype;
    if (mode == Mode::kPrecise && (is_float(dtype) || is_minifloat(dtype))) dtype = DType::kF64;
    first_.push_back(std::exchange(value.constant, {}).contiguous(dtype));
    ports_.push_back({variable.name, dtype, value.type.shape});
    module.inputs.push_back(ports_.back());
    module.outputs.push_back(ports_.back());
    module.graph.inputs.push_back(variable.before);
    module.graph.outputs.push_back(variable.after);
  }
  values_ = first_;
}

std::vector<Tensor> Variables::run(const runtime::Program& program, std::span<const Tensor> inputs,
                                   ThreadPool& pool) {
  if (ports_.empty()) return program.run(inputs, pool);
  const std::scoped_lock lock(mutex_);
  std::vector<Tensor> all(inputs.begin(), inputs.end());
  all.insert(all.end(), values_.begin(), values_.end());
  std::vector<Tensor> results = program.run(all, pool);
  values_.assign(results.end() - std::ssize(ports_), results.end());
  results.resize(results.size() - ports_.size());
  return results;
}

NamedTensors Variables::get() const {
  const std::scoped_lock lock(mutex_);
  NamedTensors named;
  for (size_t i = 0; i < ports_.size(); ++i) named[ports_[i].name] = values_[i].clone();
  return named;
}

void Variables::reset(const NamedTensors& values) {
  std::vector<Tensor> fresh = first_;
  for (const auto& [name, tensor] : values) {
    const size_t index = position_of(name, ports_, "the model has no variable");
    fresh[index] = conform(values, {ports_[index]})[0].clone();
  }
  const std::scoped_lock lock(mutex_);
  values_ = std::move(fresh);
}

}  // namespace narrowcast
