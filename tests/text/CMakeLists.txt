plimsoll_test(text_test
  SOURCES gemma_reply_test.cc harmony_reply_test.cc reply_test.cc text_test.cc
  LIBRARIES text)

plimsoll_test_tool(text_tool SOURCES text_tool.cc LIBRARIES text nlohmann_json::nlohmann_json)
target_compile_options(text_tool PRIVATE -O0)
