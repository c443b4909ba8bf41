#include "analysis/user_modules.h"

#include "analysis/calibration.h"

namespace narrowcast::analysis {

// Most exporters name a node by its path: "/encoder/layer.3/attention/MatMul".
std::string user_module_of(const ir::Module& module, const ir::Node& node) {
  const auto& recorded = module.metadata.scopes;
  if (const auto found = recorded.find(node.name); found != recorded.end()) return found->second;
  const ir::ValueId result = key_of(node);
  std::string_view path = node.name;
  if (path.empty() && result != ir::kAbsent) path = module.values[result].name;
  path = path.substr(0, path.find(';'));  // TensorFlow Lite lists all that it has fused.
  std::string joined;
  std::string_view parent;
  for (size_t end = path.find('/'); end != std::string_view::npos; end = path.find('/')) {
    std::string_view part = path.substr(0, end);
    path.remove_prefix(end + 1);
    // PyTorch writes the first child of a Sequential "layer" as "layer/layer.0".
    const bool repeats = !parent.empty() && part.starts_with(std::string(parent) + '.');
    const size_t repeated = repeats ? parent.size() + 1 : 0;
    parent = part;
    part.remove_prefix(repeated);
    if (!part.empty()) joined.append(joined.empty() ? "" : ".").append(part);
  }
  return joined;
}

}  // namespace narrowcast::analysis
