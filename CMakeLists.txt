cmake_minimum_required(VERSION 3.25)
project(Plimsoll VERSION 0.1.0 LANGUAGES C CXX)

option(PLIMSOLL_TESTS "Build the tests and benchmarks" ON)
option(PLIMSOLL_WERROR "Treat compiler warnings as errors" OFF)
set(PLIMSOLL_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address or thread")

include(GNUInstallDirs)
include(cmake/Toolchain.cmake)
include(cmake/Targets.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

foreach(folder base model text kernels planner proto doctor worker coordinator client cli
               deploy examples)
  add_subdirectory(${folder})
endforeach()

if(PLIMSOLL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
