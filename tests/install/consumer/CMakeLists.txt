cmake_minimum_required(VERSION 3.16)
project(consumer CXX)

find_package(baton 0.1 REQUIRED)

add_library(main OBJECT main.cc)
target_link_libraries(main PRIVATE baton::baton)

add_executable(shared $<TARGET_OBJECTS:main>)
target_link_libraries(shared PRIVATE baton::baton)

add_executable(static $<TARGET_OBJECTS:main>)
target_link_libraries(static PRIVATE baton::baton_static)

add_executable(absl_sync absl_sync.cc)
target_link_libraries(absl_sync PRIVATE baton::absl_sync)
