#pragma once

#include <nanobind/nanobind.h>

#include "text_tools.h"

namespace narrowcast {

void bind_language(nanobind::module_& module);

/// They import narrowcast._text when they are first called, with or without the GIL.
cli::TextTools python_text_tools();

}  // namespace narrowcast
