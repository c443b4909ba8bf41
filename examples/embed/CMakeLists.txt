# cmake -S . -B build -DCMAKE_PREFIX_PATH=<where narrowcast is installed> && cmake --build build
cmake_minimum_required(VERSION 3.25)
project(shrink LANGUAGES CXX)

find_package(narrowcast 0.1 REQUIRED)
add_executable(shrink shrink.cc)
target_link_libraries(shrink PRIVATE narrowcast::narrowcast)
