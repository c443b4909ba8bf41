#include <set>
#include <stdexcept>

#include "ir/verifier.h"
#include "narrowcast/error.h"
#include "passes/passes.h"

namespace narrowcast::passes {

void run(ir::Module& module, std::initializer_list<Pass> pipeline) {
  std::set<ir::Op> present;
  for (const Pass& pass : pipeline) {
    if (pass.needs && present.empty())
      ir::for_each_node(module.graph, [&](const ir::Node& node) { present.insert(node.op); });
    if (pass.needs && !present.contains(*pass.needs)) continue;
    present.clear();
    pass.run(module);
    eliminate_dead_code(module);
    try {
      ir::verify(module);
    } catch (const Error& error) {
      throw std::logic_error("internal error: pass '" + std::string(pass.name) +
                             "' broke the graph: " + error.what());
    }
  }
}

}  // namespace narrowcast::passes
