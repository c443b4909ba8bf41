#include "runtime/ports.h"

#include <algorithm>

#include "base/errors.h"

namespace narrowcast {

void refuse_input(const Tensor& array, const Port& port, std::string_view detail) {
  fail("input {} is {} {}; expected {}{}", in_quotes(port.name), name_of(array.dtype()),
       to_string(array.shape()), port.describe_type(), detail);
}

size_t position_of(const std::string& name, const std::vector<Port>& ports,
                   std::string_view complaint) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found == ports.end())
    fail("{} {}; expected {}", complaint, in_quotes(name), list_names(ports));
  return found - ports.begin();
}

std::string list_names(const std::vector<Port>& ports) {
  std::string names;
  for (const Port& port : ports) names += (names.empty() ? "" : ", ") + in_quotes(port.name);
  return names.empty() ? "nothing" : names;
}

}  // namespace narrowcast
