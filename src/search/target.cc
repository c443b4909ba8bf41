#include "search/target.h"

#include "narrowcast/error.h"
#include "reference/reference.h"

namespace narrowcast::search {

const runtime::Backend& backend_of(const Target& target) {
  return target.backend() ? *target.backend() : reference::backend();
}

std::unique_ptr<runtime::Program> compile_for_timing(const Target& target, ir::Module module) {
  const std::span<const OtherEngine> engines = target.engines();
  return !engines.empty() && engines[0].is_real ? engines[0].load(std::move(module))
                                                : backend_of(target).compile(std::move(module));
}

std::unique_ptr<runtime::Program> try_to_load(const OtherEngine& engine, ir::Module module) {
  try {
    return engine.load(std::move(module));
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace narrowcast::search
