plimsoll_test(text_test
  SOURCES call_stream_test.cc gemma_reply_test.cc harmony_reply_test.cc reply_test.cc text_test.cc
    named_reply_test.cc
  LIBRARIES text)

plimsoll_test(constraint_test SOURCES constraint_test.cc named_calls_test.cc LIBRARIES constraint)
plimsoll_test_tool(mask_benchmark SOURCES ../benchmarks/mask_benchmark.cc LIBRARIES constraint)

plimsoll_test_tool(text_tool SOURCES text_tool.cc LIBRARIES text nlohmann_json::nlohmann_json)
target_compile_options(text_tool PRIVATE -O0)
