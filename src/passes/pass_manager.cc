#include <stdexcept>

#include "ir/verifier.h"
#include "narrowcast/error.h"
#include "passes/passes.h"

namespace narrowcast::passes {

void run(ir::Module& module, std::initializer_list<Pass> pipeline) {
  for (const Pass& pass : pipeline) {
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
