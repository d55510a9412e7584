find_package(Protobuf REQUIRED)
find_package(gRPC REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

# plimsoll_protos(MESSAGES_TARGET SERVICES_TARGET names...): generates plimsoll/v1/<name>.proto.
# Messages and services are separate libraries, so that most code need not link gRPC. Several calls
# may name one services library.
function(plimsoll_protos messages services)
  add_library(${messages} STATIC)
  target_include_directories(${messages} SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
  target_link_libraries(${messages} PUBLIC protobuf::libprotobuf)
  target_compile_options(${messages} PRIVATE $<$<CONFIG:Release>:-O1>)
  if(NOT TARGET ${services})
    add_library(${services} STATIC)
    target_compile_options(${services} PRIVATE $<$<CONFIG:Release>:-O1>)
    set_target_properties(${services} PROPERTIES UNITY_BUILD ON)
  endif()
  target_link_libraries(${services} PUBLIC ${messages} gRPC::grpc++)
  foreach(name ${ARGN})
    set(stem ${generated}/plimsoll/v1/${name})
    add_custom_command(
      OUTPUT ${stem}.pb.h ${stem}.pb.cc ${stem}.grpc.pb.h ${stem}.grpc.pb.cc
      COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${generated}
              --grpc_out=${generated} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
              plimsoll/v1/${name}.proto
      DEPENDS plimsoll/v1/${name}.proto)
    target_sources(${messages} PRIVATE ${stem}.pb.cc)
    target_sources(${services} PRIVATE ${stem}.grpc.pb.cc)
  endforeach()
endfunction()

plimsoll_protos(plimsoll_messages plimsoll_services plan cluster inference)
plimsoll_protos(worker_messages internal_services worker)
target_link_libraries(worker_messages PUBLIC plimsoll_messages)
plimsoll_protos(delivery_messages internal_services delivery)
plimsoll_protos(doctor_messages internal_services doctor)
target_link_libraries(doctor_messages PUBLIC plimsoll_messages)

pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
plimsoll_library(delivery
  SOURCES delivery.cc
  PUBLIC model
  PRIVATE delivery_messages PkgConfig::XXHASH)
plimsoll_library(shard_spec SOURCES device_rates.cc shard_spec.cc PUBLIC shard worker_messages)
plimsoll_library(message_json
  SOURCES message_json.cc
  PUBLIC base
  PRIVATE nlohmann_json::nlohmann_json protobuf::libprotobuf)

install(DIRECTORY plimsoll DESTINATION ${CMAKE_INSTALL_DATADIR}/plimsoll/proto
        PATTERN delivery.proto EXCLUDE PATTERN worker.proto EXCLUDE)
