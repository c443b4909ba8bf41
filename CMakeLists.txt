cmake_minimum_required(VERSION 3.25)
project(narrowcast VERSION 0.1.0 LANGUAGES CXX)

option(NARROWCAST_PYTHON "Build the Python package" OFF)
option(NARROWCAST_TESTS "Build the C++ tests" OFF)
option(NARROWCAST_WERROR "Treat warnings as errors" OFF)

include(cmake/Options.cmake)
include(cmake/Compilation.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Sanitizers.cmake)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cc)
add_library(narrowcast SHARED ${library_sources})
add_library(narrowcast::narrowcast ALIAS narrowcast)
target_include_directories(narrowcast
  PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" PRIVATE src)
target_compile_features(narrowcast PUBLIC cxx_std_20)
target_link_libraries(narrowcast PRIVATE
  narrowcast_options ONNX::onnx protobuf::libprotobuf hwy::hwy fmt::fmt miniz::miniz
  nlohmann_json::nlohmann_json flatbuffers::flatbuffers Threads::Threads ZLIB::ZLIB)
target_link_options(narrowcast PRIVATE LINKER:-Bsymbolic-functions LINKER:--as-needed)
# These evaluate long formulas on several vectors at once, which GCC interleaves only when asked.
set_source_files_properties(
  src/kernels/chain_steps.cc src/kernels/depthwise.cc src/kernels/finisher.cc src/kernels/rows.cc
  PROPERTIES COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
# Without this, GCC will not vectorise a loop that adds on only one side of a branch.
set_source_files_properties(src/tensor/convert_halves.cc PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
compile_by_folder(narrowcast)
include(cmake/ReportPage.cmake)
include(cmake/DeviceKernels.cmake)
target_precompile_headers(narrowcast PRIVATE ${standard_headers})
# Highway compiles each kernel file several times over, by including it in itself.
file(GLOB kernel_sources CONFIGURE_DEPENDS src/kernels/*.cc
  src/tensor/convert_halves.cc src/tensor/copy_planes.cc)
set_source_files_properties(${kernel_sources} PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cc)
list(FILTER cli_sources EXCLUDE REGEX "/main\\.cc$")
# The native program and the Python extension both hold the command line.
add_library(narrowcast_commands OBJECT ${cli_sources})
set_target_properties(narrowcast_commands PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(narrowcast_commands INTERFACE cli)
target_link_libraries(narrowcast_commands PRIVATE narrowcast narrowcast_options CLI11::CLI11)
target_compile_options(narrowcast_commands PRIVATE -O1)  # They only parse and print.
compile_by_folder(narrowcast_commands)
add_executable(narrowcast_cli cli/main.cc)
set_target_properties(narrowcast_cli PROPERTIES OUTPUT_NAME narrowcast)
target_link_libraries(narrowcast_cli PRIVATE narrowcast_commands narrowcast narrowcast_options)

include(cmake/TosaSchema.cmake)
include(cmake/Install.cmake)

if(NARROWCAST_PYTHON)
  add_subdirectory(python)
endif()
if(NARROWCAST_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(fuzz)
  add_executable(shrink EXCLUDE_FROM_ALL examples/embed/shrink.cc)  # So that clang-tidy sees it.
  target_link_libraries(shrink PRIVATE narrowcast)
endif()
