# The extension, which the wheel holds beside what cmake/Install.cmake lays out.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
  ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS *.cc)
nanobind_add_module(_core STABLE_ABI NB_DOMAIN narrowcast NB_SUPPRESS_WARNINGS ${binding_sources})
target_link_libraries(_core PRIVATE narrowcast_commands narrowcast narrowcast_options)
compile_by_folder(_core)
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
nanobind_add_stub(core_stub MODULE _core OUTPUT _core.pyi
  PYTHON_PATH $<TARGET_FILE_DIR:_core> DEPENDS _core)
install(TARGETS _core LIBRARY DESTINATION .)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/_core.pyi" DESTINATION .)

file(GLOB nanobind_licence "${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE")
install(FILES ${nanobind_licence} DESTINATION share/narrowcast/licenses/nanobind)
# nanobind holds robin-map, whose licence heads its sources.
file(READ "${nanobind_ROOT}/../ext/robin_map/include/tsl/robin_map.h" source)
string(REGEX MATCH "MIT License[^#]*SOFTWARE\\." licence "${source}")
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/robin-map/LICENSE" "${licence}\n")
install(DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/robin-map" DESTINATION share/narrowcast/licenses)
