# How all of narrowcast is compiled.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_library(narrowcast_options INTERFACE)
# Without contraction a product and a sum round twice on every processor, as the reference needs.
target_compile_options(narrowcast_options INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off -fno-math-errno
  $<$<BOOL:${NARROWCAST_WERROR}>:-Werror>
  # GCC 12 reports these falsely inside std::string and std::optional.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized -Wno-array-bounds>
  $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition -fvect-cost-model=dynamic>)
target_compile_definitions(narrowcast_options INTERFACE NARROWCAST_VERSION="${PROJECT_VERSION}")

# x86 gets AVX-512 with and without VNNI, AVX2, and SSE2. Tiles need a fixed vector length: no SVE.
target_compile_definitions(narrowcast_options INTERFACE
  "HWY_DISABLED_TARGETS=(HWY_AVX10_2|HWY_AVX3_SPR|HWY_AVX3_ZEN4|HWY_SSE4|HWY_SSSE3|HWY_ALL_SVE)")

# GCC's early scheduling, which is off on x86, moves loads up until a tile's sums leave the registers.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties("${CMAKE_CURRENT_LIST_DIR}/../src/kernels/tiles.cc"
    PROPERTIES COMPILE_OPTIONS -fno-schedule-insns)
endif()
