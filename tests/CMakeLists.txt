# The system's GoogleTest: conda-forge's is built for a newer C++ runtime.
find_package(GTest CONFIG REQUIRED)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cc)
list(FILTER test_sources EXCLUDE REGEX /tests/cross/)
add_executable(narrowcast_tests ${test_sources})
target_include_directories(narrowcast_tests PRIVATE . ../src)
target_compile_options(narrowcast_tests PRIVATE -O1)
target_precompile_headers(narrowcast_tests PRIVATE ${standard_headers} <gmock/gmock.h>)
target_link_libraries(narrowcast_tests PRIVATE
  narrowcast narrowcast_options fmt::fmt GTest::gmock GTest::gtest_main)
compile_by_folder(narrowcast_tests)
add_test(NAME narrowcast_tests COMMAND narrowcast_tests)

# scripts/test_arm builds this one. It is named here so that clang-tidy sees it.
add_library(cross_self_test OBJECT EXCLUDE_FROM_ALL cross/self_test.cc)
target_include_directories(cross_self_test PRIVATE . ../src)
target_link_libraries(cross_self_test PRIVATE narrowcast narrowcast_options fmt::fmt hwy::hwy)

# The pool alone, so that the thread sanitizer needs no build of the whole library.
file(GLOB base_sources CONFIGURE_DEPENDS ../src/base/*.cc)
if(NARROWCAST_SANITIZE STREQUAL thread)
  add_executable(thread_pool_tests base/thread_pool_test.cc ${base_sources})
  target_include_directories(thread_pool_tests PRIVATE ../include ../src)
  target_link_libraries(thread_pool_tests PRIVATE
    narrowcast_options fmt::fmt GTest::gmock GTest::gtest_main)
endif()
