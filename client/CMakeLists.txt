find_package(OpenSSL REQUIRED)
find_package(gRPC REQUIRED)

# Neither is a plimsoll_library: they are installed, and so link nothing else of the project but the
# protos. Workers and the coordinator share the first.
add_library(plimsoll_tls STATIC tls.cc)
target_include_directories(plimsoll_tls PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_link_libraries(plimsoll_tls
  PUBLIC absl::statusor absl::time
  PRIVATE absl::strings gRPC::grpc++ OpenSSL::SSL)

add_library(plimsoll_client STATIC client.cc)
add_library(Plimsoll::client ALIAS plimsoll_client)
target_compile_features(plimsoll_client PUBLIC cxx_std_20)
target_link_libraries(plimsoll_client
  PUBLIC plimsoll_messages absl::statusor absl::time
  PRIVATE plimsoll_services plimsoll_tls absl::strings)

# Programs include <plimsoll/client.h>, whether from the build tree or from an installed one.
set(include_dir ${CMAKE_CURRENT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${include_dir}/plimsoll)
set(headers client.h client_options.h)
foreach(header ${headers})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${header} ${include_dir}/plimsoll/${header} SYMBOLIC)
endforeach()
target_include_directories(plimsoll_client
  PUBLIC $<BUILD_INTERFACE:${include_dir}> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)

set_target_properties(plimsoll_client PROPERTIES EXPORT_NAME client)
set_target_properties(plimsoll_messages PROPERTIES EXPORT_NAME messages)
set_target_properties(plimsoll_services PROPERTIES EXPORT_NAME services)
set_target_properties(plimsoll_tls PROPERTIES EXPORT_NAME tls)
install(TARGETS plimsoll_client plimsoll_messages plimsoll_services plimsoll_tls
        EXPORT PlimsollTargets
        ARCHIVE COMPONENT client
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES ${headers} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/plimsoll COMPONENT client)
foreach(name cluster inference plan)
  install(FILES ${PROJECT_BINARY_DIR}/generated/plimsoll/v1/${name}.pb.h
          DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/plimsoll/v1 COMPONENT client)
endforeach()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(PlimsollConfigVersion.cmake COMPATIBILITY SameMajorVersion)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Plimsoll)
install(EXPORT PlimsollTargets NAMESPACE Plimsoll:: DESTINATION ${package_dir} COMPONENT client)
install(FILES PlimsollConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/PlimsollConfigVersion.cmake
        DESTINATION ${package_dir} COMPONENT client)
