# Finds the C++ libraries. Debian 12's Highway and libonnx are too old, so by default they come
# from conda-forge, into the build folder, with no root and nothing to activate.
option(NARROWCAST_FETCH_DEPENDENCIES "Install the C++ libraries into the build folder" ON)
set(NARROWCAST_DEPENDENCIES_DIR "${CMAKE_BINARY_DIR}/dependencies" CACHE PATH
    "Where fetched libraries go")

if(NARROWCAST_FETCH_DEPENDENCIES)
  set(specs libonnx=1.22 libprotobuf=7.35 libhwy=1.4 cli11=2.7 fmt=12.2 nlohmann_json=3.12 miniz=3.1
      zlib=1.3 flatbuffers=25.12)
  file(MD5 "${CMAKE_CURRENT_LIST_DIR}/fetch_dependencies.py" script_hash)
  string(MD5 specs_hash "${specs}${script_hash}")
  set(stamp "${NARROWCAST_DEPENDENCIES_DIR}/fetched-${specs_hash}")
  if(NOT EXISTS "${stamp}")
    find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
    message(STATUS "Fetching ${specs}")
    execute_process(
      COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/fetch_dependencies.py"
              "${NARROWCAST_DEPENDENCIES_DIR}" ${specs}
      COMMAND_ERROR_IS_FATAL ANY)
    file(TOUCH "${stamp}")
  endif()
  list(PREPEND CMAKE_PREFIX_PATH "${NARROWCAST_DEPENDENCIES_DIR}")
endif()

find_package(Threads REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX 1.22 CONFIG REQUIRED)
find_package(hwy 1.4 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(flatbuffers CONFIG REQUIRED)
find_package(miniz CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
