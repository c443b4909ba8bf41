#pragma once

#include <string_view>

#include "narrowcast/port.h"
#include "narrowcast/tensor.h"

// Finds a model's inputs and outputs by name, and words the messages about them.
namespace narrowcast {

/// Fails with a message that says what `array` is and what `port` expects.
[[noreturn]] void refuse_input(const Tensor& array, const Port& port, std::string_view detail = "");

/// Where `name` is among `ports`. If it is not, fails with `complaint` and the names that are.
size_t position_of(const std::string& name, const std::vector<Port>& ports,
                   std::string_view complaint);

/// Such as "'a', 'b'".
std::string list_names(const std::vector<Port>& ports);

}  // namespace narrowcast
