# What keeps builds short: a compiler cache, precompiled headers, and one unit for each folder.
option(NARROWCAST_UNITY "Compile the sources of each folder as one unit" ON)

find_program(CCACHE ccache)
if(CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let checkouts share results. The rest is what ccache asks for precompiled headers.
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CMAKE_COMMAND}" -E env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}"
    CCACHE_DEPEND=1 CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
    "${CCACHE}")
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>
    "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endif()

# Parsing these takes longer than compiling most of our files.
set(standard_headers <algorithm> <any> <array> <cmath> <deque> <filesystem> <functional> <map>
  <memory> <mutex> <numeric> <optional> <set> <span> <string> <unordered_map> <variant> <vector>
  <fmt/format.h> <fmt/ranges.h>)

# Groups a target's sources by folder, so names in anonymous namespaces must differ within one.
function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${NARROWCAST_UNITY} UNITY_BUILD_MODE GROUP UNITY_BUILD_RELOCATABLE ON)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY "${PROJECT_SOURCE_DIR}")
    string(MAKE_C_IDENTIFIER "${folder}" group)
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
