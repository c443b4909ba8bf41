# Compiles the text of src/targets/c/kernels into the library, which copies it into generated C.
block()
  file(GLOB kernels CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/targets/c/kernels/*.c")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernels})
  set(cases "")
  foreach(path IN LISTS kernels)
    cmake_path(GET path STEM name)
    file(READ "${path}" text)
    string(APPEND cases "  if (name == \"${name}\") return R\"kernel(${text})kernel\";\n")
  endforeach()

  set(source "${PROJECT_BINARY_DIR}/generated/kernel_text.cc")
  file(CONFIGURE OUTPUT "${source}" @ONLY CONTENT [[
#include "targets/c/kernel_text.h"

std::string_view narrowcast::targets::c::kernel_text(std::string_view name) {
@cases@  return {};
}
]])
  target_sources(narrowcast PRIVATE "${source}")
endblock()
