cmake_minimum_required(VERSION 3.25)
project(Plimsoll VERSION 0.1.0 LANGUAGES C CXX)
# Newer CMakes would warn of Boost's own package file, and of ".." in an install's destination.
foreach(policy CMP0167 CMP0177)
  if(POLICY ${policy})
    cmake_policy(SET ${policy} NEW)
  endif()
endforeach()

option(PLIMSOLL_TESTS "Build the tests and benchmarks" ON)
option(PLIMSOLL_WERROR "Treat compiler warnings as errors" OFF)
set(PLIMSOLL_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address or thread")
set(PLIMSOLL_SANITIZE_FROM base CACHE STRING
  "The first folder to instrument; those before it are built as usual, and so come from ccache")

include(GNUInstallDirs)
include(cmake/Toolchain.cmake)
include(cmake/Targets.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
include(cmake/Xgrammar.cmake)

foreach(folder base model text kernels shard planner proto doctor worker coordinator client cli
               deploy examples)
  if(PLIMSOLL_SANITIZE AND folder STREQUAL PLIMSOLL_SANITIZE_FROM)
    plimsoll_instrument()
  endif()
  add_subdirectory(${folder})
endforeach()

if(PLIMSOLL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
