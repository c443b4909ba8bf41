#pragma once

#include <nanobind/nanobind.h>

#include "narrowcast/generator.h"

namespace narrowcast {

/// `source` is a narrowcast._text.Tokenizer.
Tokenizer tokenizer_of(nanobind::object source);

void bind_language(nanobind::module_& module);

}  // namespace narrowcast
