#include "search/pins.h"

#include <fnmatch.h>

#include "analysis/calibration.h"
#include "base/errors.h"

namespace narrowcast::search {
namespace {

bool matches(const ir::Module& module, const ir::Node& node, const std::string& pattern) {
  const ir::ValueId result = analysis::key_of(node);
  const std::array names{node.name, result == ir::kAbsent ? "" : module.values[result].name,
                         std::string(name_of(node.op))};
  // The parts of an expanded node go by its operator too, which ends their origin.
  if (node.origin.ends_with("(" + pattern + ")")) return true;
  // A name is also taken literally, as those that exporters make are full of brackets.
  return std::ranges::any_of(names, [&](const std::string& name) {
    return !name.empty() && (name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0);
  });
}

}  // namespace

bool is_pinned(const ir::Module& module, const ir::Node& node, const Request& request) {
  return std::ranges::any_of(request.keep,
                             [&](const auto& pattern) { return matches(module, node, pattern); });
}

void check_patterns(const ir::Module& module, const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) {
    bool found = false;
    ir::for_each_node(module.graph,
                      [&](const ir::Node& node) { found |= matches(module, node, pattern); });
    if (!found)
      fail("no node's name, output or operator matches the pattern {}", in_quotes(pattern));
  }
}

}  // namespace narrowcast::search
