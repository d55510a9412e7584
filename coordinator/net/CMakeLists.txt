find_package(Boost 1.74 REQUIRED)  # Asio and Beast, which are all headers.

plimsoll_library(front_door
  SOURCES connection_table.cc endpoint.cc event_loop.cc front_door.cc listener.cc relay.cc
          upload_deadline.cc
  PUBLIC absl::cord coordinator_request
  PRIVATE Boost::headers Threads::Threads)

plimsoll_library(http_server
  SOURCES http/byte_stream.cc http/http_connection.cc http/http_message.cc http/http_server.cc
          http/http_site.cc http/web_guard.cc
  PUBLIC front_door
  PRIVATE Boost::headers OpenSSL::SSL plimsoll_tls)

plimsoll_library(rpc_server
  SOURCES rpc/blocking_calls.cc rpc/rpc_call.cc rpc/rpc_connections.cc rpc/rpc_method.cc
          rpc/rpc_server.cc
  PUBLIC front_door
  PRIVATE gRPC::grpc++_reflection grpc_support protobuf::libprotobuf)

# Their time goes in system calls, and their libraries' templates are slow to optimise.
foreach(target front_door http_server rpc_server)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()
