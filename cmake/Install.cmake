# One layout serves `cmake --install` and the wheel: the command, the library with the shared
# libraries that it needs in lib/narrowcast, the headers, the CMake package and the licences.
include(CMakePackageConfigHelpers)

set_target_properties(narrowcast_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
set_target_properties(narrowcast PROPERTIES INSTALL_RPATH "$ORIGIN/narrowcast")

install(TARGETS narrowcast_cli RUNTIME DESTINATION bin)
install(TARGETS narrowcast EXPORT narrowcast LIBRARY DESTINATION lib INCLUDES DESTINATION include)
install(DIRECTORY include/narrowcast DESTINATION include)
install(EXPORT narrowcast NAMESPACE narrowcast:: FILE narrowcastConfig.cmake
  DESTINATION lib/cmake/narrowcast)
write_basic_package_version_file(narrowcastConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/narrowcastConfigVersion.cmake" DESTINATION lib/cmake/narrowcast)

set(licences share/narrowcast/licenses)
install(FILES LICENSE DESTINATION ${licences}/narrowcast)

if(NARROWCAST_FETCH_DEPENDENCIES)
  foreach(package libonnx libprotobuf libabseil libhwy cli11 fmt nlohmann_json miniz zlib flatbuffers)
    install(DIRECTORY "${NARROWCAST_DEPENDENCIES_DIR}/licenses/${package}" DESTINATION ${licences})
  endforeach()

  # Each under the name by which it is loaded, as a wheel cannot hold links. The C++ runtime stays
  # the system's, which other libraries in the process share.
  install(CODE "set(fetched \"${NARROWCAST_DEPENDENCIES_DIR}\")")
  install(CODE [[
    if(POLICY CMP0207)
      cmake_policy(SET CMP0207 NEW)
    endif()
    set(private "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/lib/narrowcast")
    file(MAKE_DIRECTORY "${private}")
    file(GET_RUNTIME_DEPENDENCIES LIBRARIES "$<TARGET_FILE:narrowcast>"
      RESOLVED_DEPENDENCIES_VAR needed PRE_EXCLUDE_REGEXES "^libstdc" "^libgcc")
    foreach(library IN LISTS needed)
      cmake_path(IS_PREFIX fetched "${library}" NORMALIZE is_fetched)
      if(is_fetched)
        cmake_path(GET library FILENAME name)
        file(COPY_FILE "${library}" "${private}/${name}" ONLY_IF_DIFFERENT)
        list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${CMAKE_INSTALL_PREFIX}/lib/narrowcast/${name}")
      endif()
    endforeach()
  ]])
endif()
