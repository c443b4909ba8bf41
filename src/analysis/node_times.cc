#include "analysis/node_times.h"

#include "analysis/calibration.h"
#include "analysis/timing.h"
#include "backends/cpu/compile.h"
#include "narrowcast/error.h"

namespace narrowcast::analysis {
namespace {

class OriginTimer final : public runtime::Observer {
 public:
  void on_step(const runtime::Call& call, double taken) override {
    seconds[call.node.origin] += taken;
  }

  std::map<std::string, double> seconds;
};

// By the origin of a node of `timed`.
std::map<std::string, std::string> find_user_tensors(const ir::Module& original,
                                                     const ir::Module& timed) {
  std::map<std::string, std::string> by_name;
  std::map<std::string, std::string> by_tensor;
  ir::for_each_node(original.graph, [&](const ir::Node& node) {
    if (key_of(node) == ir::kAbsent) return;
    const std::string& tensor = original.values[key_of(node)].name;
    by_tensor[tensor] = tensor;
    if (!node.name.empty()) by_name[node.name] = tensor;
  });
  std::vector<const ir::Node*> nodes;
  ir::for_each_node(timed.graph, [&](const ir::Node& node) {
    if (key_of(node) != ir::kAbsent) nodes.push_back(&node);
  });
  std::map<std::string, std::string> by_origin;
  std::vector<std::string> readers(timed.values.size());
  for (size_t i = nodes.size(); i-- > 0;) {
    const ir::Node& node = *nodes[i];
    const std::string& result = timed.values[key_of(node)].name;
    const std::string tensor = by_name.contains(node.name)  ? by_name[node.name]
                               : by_tensor.contains(result) ? result
                                                            : readers[key_of(node)];
    by_origin[node.origin] = tensor;
    for (const ir::ValueId input : node.inputs) {
      if (input != ir::kAbsent) readers[input] = tensor;
    }
  }
  return by_origin;
}

}  // namespace

std::map<std::string, double> time_user_nodes(const ir::Module& original, const ir::Module& timed,
                                              std::span<const Tensor> inputs, ThreadPool& pool) {
  constexpr double kSeconds = 0.05;
  constexpr int kMostRuns = 20;
  OriginTimer timer;
  int runs = 0;
  try {
    const auto program = cpu::compile(timed);
    program->run(inputs, pool);
    for (double spent = 0; spent < kSeconds && runs < kMostRuns; ++runs)
      spent += time_once([&] { program->run(inputs, pool, &timer); });
  } catch (const Error&) {
    return {};
  }
  std::map<std::string, std::string> tensors = find_user_tensors(original, timed);
  std::map<std::string, double> seconds;
  for (const auto& [origin, total] : timer.seconds) seconds[tensors[origin]] += total / runs;
  return seconds;
}

}  // namespace narrowcast::analysis
