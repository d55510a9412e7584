find_package(PkgConfig REQUIRED)
find_package(spdlog REQUIRED)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

plimsoll_library(base
  SOURCES address.cc cgroup.cc log.cc size.cc wrap.cc
  PUBLIC absl::status absl::statusor absl::strings absl::time fmt::fmt Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::UTF8PROC spdlog::spdlog)

# A library of its own, so that an edit relinks only what prints or compares the version.
set(version_source ${PROJECT_BINARY_DIR}/generated/version.cc)
add_custom_target(write_version BYPRODUCTS ${version_source}
  COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
          -DOUTPUT=${version_source} -P ${PROJECT_SOURCE_DIR}/cmake/WriteVersion.cmake)
plimsoll_library(version SOURCES ${version_source})
