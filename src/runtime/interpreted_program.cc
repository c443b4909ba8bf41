#include "runtime/interpreted_program.h"

#include "base/forks.h"
#include "runtime/append_buffers.h"
#include "runtime/interpreter.h"
#include "tensor/arena.h"

namespace narrowcast::runtime {

// A run that fails leaves values behind in its workspace, which is therefore dropped.
struct InterpretedProgram::Workspace {
  Arena arena;
  Frame frame;

  // The results may still be views of anything.
  std::vector<Tensor> run(const InterpretedProgram& program, std::span<const Tensor> inputs,
                          ThreadPool& pool, Observer* observer, AppendBuffers* appends) {
    std::vector<Tensor> results(program.main_.outputs.size());
    {
      const Arena::Scope scope(&arena);
      Interpreter(frame, program.types_, pool, observer, appends)
          .run(program.main_, inputs, results);
    }
    if (observer) observer->on_results(results);
    return results;
  }

  // Makes `result` row-major, and the only view of its storage.
  void hand_over(Tensor& result) {
    if (!arena.lend(result)) result = result.clone();
  }
};

class InterpretedProgram::AppendingState final : public State {
 public:
  AppendingState(const InterpretedProgram& program, Links links)
      : State(std::move(links)), program_(program), appends_(program.main_, State::links()) {}
  ~AppendingState() override {
    if (workspace_) program_.give_back(std::move(workspace_));
  }

 private:
  std::vector<Tensor> execute(std::span<const Tensor> inputs, ThreadPool& pool,
                              Observer* observer) override {
    auto workspace = workspace_ ? std::move(workspace_) : program_.take_workspace();
    std::vector<Tensor> results = workspace->run(program_, inputs, pool, observer, &appends_);
    std::vector<bool> stays(results.size());
    for (size_t link = 0; link < links().size(); ++link) {
      if (const size_t output = links()[link].output; is_own(link, results[output]))
        stays[output] = true;
    }
    for (size_t i = 0; i < results.size(); ++i) {
      if (!stays[i]) workspace->hand_over(results[i]);
    }
    workspace->arena.end_run();
    workspace_ = std::move(workspace);
    return results;
  }

  // True if `result` was appended to in place, or has only passed through, as an encoder's keys do.
  bool is_own(size_t link, const Tensor& result) const {
    return appends_.of_link(link).holds(result) ||
           (!carried().empty() && result.storage() != nullptr &&
            result.storage() == carried()[links()[link].output].storage());
  }

  const InterpretedProgram& program_;
  AppendBuffers appends_;
  std::unique_ptr<Workspace> workspace_;
};

InterpretedProgram::InterpretedProgram(const ir::Module& module, KernelFactory make_kernel,
                                       std::vector<size_t> lenient)
    : lenient_(std::move(lenient)),
      main_(schedule(module, module.graph, make_kernel)),
      constants_(module.values.size()) {
  const std::vector<int> uses = ir::count_uses(module);
  for (size_t id = 0; id < uses.size(); ++id) {
    const ir::Value& value = module.values[id];
    types_.push_back(value.type);
    if (uses[id] > 0 && value.constant) constants_[id] = value.constant;
  }
}

InterpretedProgram::~InterpretedProgram() = default;

std::vector<Tensor> InterpretedProgram::run(std::span<const Tensor> inputs, ThreadPool& pool,
                                            Observer* observer) const {
  std::unique_ptr<Workspace> workspace = take_workspace();
  std::vector<Tensor> results = workspace->run(*this, inputs, pool, observer, nullptr);
  for (Tensor& result : results) workspace->hand_over(result);
  workspace->arena.end_run();
  give_back(std::move(workspace));
  return results;
}

std::vector<Tensor> InterpretedProgram::resume(size_t first_step, std::vector<Tensor> values,
                                               std::span<const Tensor> inputs, ThreadPool& pool,
                                               Observer& observer) const {
  Frame frame{std::move(values)};
  std::vector<Tensor> results(main_.outputs.size());
  Interpreter(frame, types_, pool, &observer).run(main_, inputs, results, first_step);
  return results;
}

std::unique_ptr<State> InterpretedProgram::start(Links links) const {
  return std::make_unique<AppendingState>(*this, std::move(links));
}

std::unique_ptr<InterpretedProgram::Workspace> InterpretedProgram::take_workspace() const {
  if (const std::scoped_lock lock(fork_safe_mutex()); !idle_.empty()) {
    std::unique_ptr<Workspace> workspace = std::move(idle_.back());
    idle_.pop_back();
    return workspace;
  }
  return std::make_unique<Workspace>(Arena{}, Frame{constants_});
}

void InterpretedProgram::give_back(std::unique_ptr<Workspace> workspace) const {
  const std::scoped_lock lock(fork_safe_mutex());
  idle_.push_back(std::move(workspace));
}

int64_t InterpretedProgram::workspace_bytes() const {
  const std::scoped_lock lock(fork_safe_mutex());
  int64_t total = 0;
  for (const auto& workspace : idle_) total += workspace->arena.reserved_bytes();
  return total;
}

}  // namespace narrowcast::runtime
