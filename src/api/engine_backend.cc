#include "api/engine_backend.h"

#include <fmt/format.h>

#include "backends/cpu/compile.h"
#include "base/errors.h"
#include "narrowcast/interruption.h"

namespace narrowcast {
namespace {

class EngineProgram final : public runtime::Program {
 public:
  EngineProgram(const Engine& engine, const Model& model)
      : outputs_(model.outputs()), run_(engine(model)) {}

  std::vector<Tensor> run(std::span<const Tensor> inputs, ThreadPool& /*pool*/,
                          runtime::Observer* /*observer*/) const override {
    Interruption::check();
    std::vector<Tensor> results = run_(inputs);
    // These are no Errors, which the search would take for faults of the model that it is trying.
    if (results.size() != outputs_.size()) {
      throw std::invalid_argument(fmt::format("the engine returned {} results; expected {}",
                                              results.size(), outputs_.size()));
    }
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].dtype() == outputs_[i].dtype) continue;
      throw std::invalid_argument(fmt::format(
          "the engine returned {} for output {}; expected {}", name_of(results[i].dtype()),
          in_quotes(outputs_[i].name), name_of(outputs_[i].dtype)));
    }
    return results;
  }

 private:
  std::vector<Port> outputs_;
  EngineRun run_;
};

class EngineBackend final : public runtime::Backend {
 public:
  explicit EngineBackend(Engine engine) : engine_(std::move(engine)) {}

  std::unique_ptr<runtime::Program> compile(ir::Module module) const override {
    return std::make_unique<EngineProgram>(engine_, Model(std::move(module), 0));
  }
  // Strict mode is the same for every engine.
  std::unique_ptr<runtime::Program> simulate_strict(ir::Module module) const override {
    return cpu::backend().simulate_strict(std::move(module));
  }

 private:
  Engine engine_;
};

}  // namespace

std::shared_ptr<const runtime::Backend> backend_of(const Judging& judging) {
  if (judging.engine) return std::make_shared<EngineBackend>(judging.engine);
  return {std::shared_ptr<void>(), &cpu::backend()};
}

}  // namespace narrowcast
