# The kernels and what drives them, without the file readers and their libraries. scripts/test_arm
# builds this for another processor.
cmake_minimum_required(VERSION 3.25)
project(narrowcast_cross LANGUAGES C CXX)
set(root "${PROJECT_SOURCE_DIR}/../..")
include("${root}/cmake/Options.cmake")

find_package(Threads REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL SYSTEM)

set(layers base formats tensor kernels ir ops rewrite runtime reference passes backends harness)
list(TRANSFORM layers REPLACE ".+" "${root}/src/\\0/*.cc")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layers} "${root}/tests/kernels/*.cc")
add_executable(kernel_tests
  ${sources} "${root}/src/analysis/timing.cc" "${root}/tests/support.cc" self_test.cc)
target_include_directories(kernel_tests PRIVATE "${root}/include" "${root}/src" "${root}/tests")
target_link_libraries(kernel_tests PRIVATE
  narrowcast_options hwy::hwy fmt::fmt Threads::Threads gmock gtest_main)

if(hwy_VERSION VERSION_LESS 1.4)
  # This is all that the kernels need of 1.4 on Arm.
  file(GLOB kernels "${root}/src/kernels/*.cc")
  set_source_files_properties(${kernels} PROPERTIES COMPILE_DEFINITIONS HWY_REGISTERS=32)
endif()
