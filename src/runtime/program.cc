#include "runtime/program.h"

#include "base/forks.h"
#include "runtime/interpreter.h"
#include "tensor/arena.h"

namespace narrowcast::runtime {

struct Program::Workspace {
  Arena arena;
  Frame frame;
};

Program::Program(const ir::Module& module, KernelFactory make_kernel)
    : main_(schedule(module, module.graph, make_kernel)), constants_(module.values.size()) {
  const std::vector<int> uses = ir::count_uses(module);
  for (size_t id = 0; id < uses.size(); ++id) {
    const ir::Value& value = module.values[id];
    types_.push_back(value.type);
    if (uses[id] > 0 && value.constant) constants_[id] = value.constant;
  }
}

Program::~Program() = default;

std::vector<Tensor> Program::run(std::span<const Tensor> inputs, ThreadPool& pool,
                                 Observer* observer) const {
  std::unique_ptr<Workspace> workspace;
  if (const std::scoped_lock lock(fork_safe_mutex()); !idle_.empty()) {
    workspace = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!workspace) workspace = std::make_unique<Workspace>(Arena{}, Frame{constants_});

  std::vector<Tensor> results(main_.outputs.size());
  {
    const Arena::Scope scope(&workspace->arena);
    Interpreter(workspace->frame, types_, pool, observer).run(main_, inputs, results);
  }
  if (observer) observer->on_results(results);
  for (Tensor& result : results) {
    if (!workspace->arena.lend(result)) result = result.clone();
  }
  workspace->arena.end_run();

  // A run that fails leaves values behind in its workspace, which is therefore dropped.
  const std::scoped_lock lock(fork_safe_mutex());
  idle_.push_back(std::move(workspace));
  return results;
}

int64_t Program::workspace_bytes() const {
  const std::scoped_lock lock(fork_safe_mutex());
  int64_t total = 0;
  for (const auto& workspace : idle_) total += workspace->arena.reserved_bytes();
  return total;
}

}  // namespace narrowcast::runtime
