# Defines the target Plimsoll::client.
include(CMakeFindDependencyMacro)
find_dependency(absl)
find_dependency(OpenSSL)
find_dependency(Protobuf)
find_dependency(gRPC)

include(${CMAKE_CURRENT_LIST_DIR}/PlimsollTargets.cmake)
