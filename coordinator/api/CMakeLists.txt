plimsoll_library(openai_api
  SOURCES embedding_routes.cc field_checks.cc json_input.cc merged_generation.cc
          openai_completion.cc openai_constraints.cc openai_conversation.cc openai_error.cc
          openai_refusals.cc openai_reply.cc openai_request.cc openai_routes.cc vectors_reply.cc
          generating_endpoint.cc model_choice.cc openai_reasoning.cc token_routes.cc
          agents/agent_routes.cc agents/block_reply.cc agents/chat_form.cc agents/messages_reply.cc
          agents/messages_request.cc agents/responses_reply.cc agents/responses_request.cc
          agents/responses_tools.cc
  PUBLIC http_server
  PRIVATE absl::flat_hash_map nlohmann_json::nlohmann_json text)
# GCC 13 takes JsonField::json() for a reference into the field, where it is one into the document.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  target_compile_options(openai_api PRIVATE -Wno-dangling-reference)
endif()

protobuf_generate_cpp(health_source health_header health.proto)
add_library(health_messages STATIC ${health_source})
target_include_directories(health_messages SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(health_messages PUBLIC protobuf::libprotobuf)

plimsoll_library(coordinator_api
  SOURCES health_service.cc inference_proto.cc inference_service.cc
  PUBLIC openai_api rpc_server
  PRIVATE health_messages nlohmann_json::nlohmann_json plimsoll_messages text)
