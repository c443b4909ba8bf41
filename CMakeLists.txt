cmake_minimum_required(VERSION 3.25)
project(narrowcast VERSION 0.1.0 LANGUAGES CXX)

option(NARROWCAST_PYTHON "Build the Python package" OFF)
option(NARROWCAST_TESTS "Build the C++ tests" OFF)
option(NARROWCAST_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/Dependencies.cmake)
include(cmake/Sanitizers.cmake)

add_library(narrowcast_options INTERFACE)
# Without contraction a product and a sum round twice on every processor, as the reference needs.
target_compile_options(narrowcast_options INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off -fno-math-errno
  $<$<BOOL:${NARROWCAST_WERROR}>:-Werror>
  # GCC 12 reports these falsely inside std::string and std::optional.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized -Wno-array-bounds>
  $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition -fvect-cost-model=dynamic>)
target_compile_definitions(narrowcast_options INTERFACE NARROWCAST_VERSION="${PROJECT_VERSION}")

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
# x86 gets AVX-512 with and without VNNI, AVX2, and SSE2. Tiles need a fixed vector length: no SVE.
target_compile_definitions(narrowcast PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_AVX10_2|HWY_AVX3_SPR|HWY_AVX3_ZEN4|HWY_SSE4|HWY_SSSE3|HWY_ALL_SVE)")
# These evaluate long formulas on several vectors at once, which GCC interleaves only when asked.
set_source_files_properties(
  src/kernels/chain.cc src/kernels/depthwise.cc src/kernels/finisher.cc src/kernels/rows.cc
  PROPERTIES COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
include(cmake/ReportPage.cmake)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cc)
add_executable(narrowcast_cli ${cli_sources})
set_target_properties(narrowcast_cli PROPERTIES OUTPUT_NAME narrowcast)
target_link_libraries(narrowcast_cli PRIVATE narrowcast narrowcast_options CLI11::CLI11)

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
