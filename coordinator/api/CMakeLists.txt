find_package(Boost 1.74 REQUIRED)  # Beast's HTTP parser, which is all headers.

plimsoll_library(coordinator_api
  SOURCES http_exchange.cc http_server.cc inference_proto.cc inference_service.cc json_input.cc
          merged_generation.cc openai_conversation.cc openai_error.cc openai_reply.cc
          openai_request.cc openai_routes.cc relay.cc tcp_server.cc tls_session.cc
  PUBLIC coordinator_request
  PRIVATE absl::cord Boost::headers grpc_support nlohmann_json::nlohmann_json plimsoll_services text
          OpenSSL::SSL plimsoll_tls)

# Linked as an object, because nothing refers to it: it registers itself for reflection.
find_package(Protobuf REQUIRED)
protobuf_generate_cpp(health_source health_header health.proto)
add_library(health_description OBJECT ${health_source})
target_link_libraries(health_description PRIVATE protobuf::libprotobuf)
target_link_libraries(coordinator_api INTERFACE $<TARGET_OBJECTS:health_description>)
add_dependencies(coordinator_api health_description)
