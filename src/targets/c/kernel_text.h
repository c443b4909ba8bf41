#pragma once

#include <string_view>

namespace narrowcast::targets::c {

/// The text of kernels/NAME.c, which is compiled into the library.
std::string_view kernel_text(std::string_view name);

}  // namespace narrowcast::targets::c
