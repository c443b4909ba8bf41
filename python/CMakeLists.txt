# Lays out a self-contained package: the Python sources, the extension, the command, and in lib/
# the library with the shared libraries that it needs.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_DOMAIN narrowcast NB_SUPPRESS_WARNINGS arrays.cc bindings.cc builder_bindings.cc)
target_link_libraries(_core PRIVATE narrowcast narrowcast_options)

set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
set_target_properties(narrowcast_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
set_target_properties(narrowcast PROPERTIES INSTALL_RPATH "$ORIGIN")

install(TARGETS _core LIBRARY DESTINATION narrowcast)
install(TARGETS narrowcast_cli RUNTIME DESTINATION narrowcast/bin)
install(TARGETS narrowcast LIBRARY DESTINATION narrowcast/lib)

if(NARROWCAST_FETCH_DEPENDENCIES)
  # Each under the name by which it is loaded, as a wheel cannot hold links. The C++ runtime stays
  # the system's, which other extensions in the process share.
  install(CODE "set(fetched \"${NARROWCAST_DEPENDENCIES_DIR}\")")
  install(CODE [[
    file(GET_RUNTIME_DEPENDENCIES LIBRARIES "$<TARGET_FILE:narrowcast>"
      RESOLVED_DEPENDENCIES_VAR needed PRE_EXCLUDE_REGEXES "^libstdc" "^libgcc")
    foreach(library IN LISTS needed)
      cmake_path(IS_PREFIX fetched "${library}" NORMALIZE is_fetched)
      if(is_fetched)
        cmake_path(GET library FILENAME name)
        file(COPY_FILE "${library}" "${CMAKE_INSTALL_PREFIX}/narrowcast/lib/${name}")
      endif()
    endforeach()
  ]])
endif()
