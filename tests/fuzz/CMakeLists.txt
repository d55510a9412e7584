# tests/fuzz/run.py builds these with clang and libFuzzer. Any other build only compiles them.
#
# plimsoll_fuzzer(NAME LIBRARIES ... [USES sources...]): USES picks the few sources that a fuzzer
# needs out of a large library.
function(plimsoll_fuzzer name)
  cmake_parse_arguments(ARG "" "" "LIBRARIES;USES" ${ARGN})
  if(PLIMSOLL_SANITIZE MATCHES fuzzer)
    list(TRANSFORM ARG_USES PREPEND ${PROJECT_SOURCE_DIR}/)
    add_executable(${name}_fuzzer ${name}_fuzzer.cc ${ARG_USES})
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name}_fuzzer OBJECT ${name}_fuzzer.cc)
    target_compile_options(${name}_fuzzer PRIVATE -O0)
  endif()
  target_link_libraries(${name}_fuzzer PRIVATE ${ARG_LIBRARIES} base)
endfunction()

plimsoll_fuzzer(gguf LIBRARIES model text)
plimsoll_fuzzer(safetensors LIBRARIES model)
plimsoll_fuzzer(adapter LIBRARIES model)
plimsoll_fuzzer(tokenizer LIBRARIES text)
plimsoll_fuzzer(jinja LIBRARIES text)
plimsoll_fuzzer(reply LIBRARIES text)
plimsoll_fuzzer(constraint LIBRARIES constraint nlohmann_json::nlohmann_json)
plimsoll_fuzzer(cluster_file LIBRARIES planner)
plimsoll_fuzzer(request LIBRARIES nlohmann_json::nlohmann_json openai_api plimsoll_messages text
  USES coordinator/api/inference_proto.cc coordinator/net/rpc/rpc_method.cc)
