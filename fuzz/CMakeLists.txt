# Each file of targets/ becomes the program fuzz_NAME. Without libFuzzer they are only compiled,
# which keeps them in step with the library.
add_library(fuzz_driver OBJECT driver.cc run_model.cc)
target_include_directories(fuzz_driver PUBLIC . ../src)
target_link_libraries(fuzz_driver PUBLIC narrowcast narrowcast_options fmt::fmt)

add_custom_target(fuzzers)
file(GLOB targets CONFIGURE_DEPENDS targets/*.cc)
foreach(source IN LISTS targets)
  cmake_path(GET source STEM name)
  if(NARROWCAST_SANITIZE MATCHES fuzzer-no-link)
    add_executable(fuzz_${name} ${source})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT ${source})
  endif()
  target_link_libraries(fuzz_${name} PRIVATE fuzz_driver)
  add_dependencies(fuzzers fuzz_${name})
endforeach()

target_sources(fuzz_onnx PRIVATE onnx_mutator.cc)
target_link_libraries(fuzz_onnx PRIVATE ONNX::onnx protobuf::libprotobuf)
# Its own branches say nothing about the library.
set_source_files_properties(onnx_mutator.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
