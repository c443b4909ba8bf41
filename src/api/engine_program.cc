#include "api/engine_program.h"

#include <fmt/format.h>

#include "base/errors.h"
#include "narrowcast/interruption.h"

namespace narrowcast {
namespace {

class EngineProgram final : public runtime::Program {
 public:
  EngineProgram(const Engine& engine, const Model& model)
      : outputs_(model.outputs()), run_(engine.load(model)) {}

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

}  // namespace

std::unique_ptr<runtime::Program> load_in(const Engine& engine, ir::Module module) {
  return std::make_unique<EngineProgram>(engine, Model(std::move(module), 0));
}

}  // namespace narrowcast
