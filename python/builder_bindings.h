#pragma once

#include <nanobind/nanobind.h>

namespace narrowcast {

void bind_builder(nanobind::module_& module);

}  // namespace narrowcast
