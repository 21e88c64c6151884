cmake_minimum_required(VERSION 3.16)
project(c_consumer C)

find_package(baton 0.2 REQUIRED)

add_executable(server ../../../docs/examples/c_server.c)
target_link_libraries(server PRIVATE baton::c)
