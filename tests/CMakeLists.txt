# The system's GoogleTest: conda-forge's is built for a newer C++ runtime.
find_package(GTest CONFIG REQUIRED)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cc)
add_executable(narrowcast_tests ${test_sources})
target_include_directories(narrowcast_tests PRIVATE . ../src)
target_compile_options(narrowcast_tests PRIVATE -O1)
target_link_libraries(narrowcast_tests PRIVATE
  narrowcast narrowcast_options fmt::fmt GTest::gmock GTest::gtest_main)
add_test(NAME narrowcast_tests COMMAND narrowcast_tests)
