# Instruments every target. scripts/sanitize and scripts/fuzz use it, with clang.
set(NARROWCAST_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NARROWCAST_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -DNDEBUG")
  add_compile_options(-fsanitize=${NARROWCAST_SANITIZE} -fno-sanitize-recover=all
    -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${NARROWCAST_SANITIZE})
  # The second keeps Abseil's tables laid out as in the libraries, which are not instrumented.
  add_compile_definitions(_GLIBCXX_ASSERTIONS NDEBUG_SANITIZER)
endif()
