# plimsoll_unity_build(TARGET [WHOLE]): compiles the target's C++ sources of each folder as one file,
# or with WHOLE all of them. Most of a source's build time goes on headers and on templates that its
# neighbours use too. Names in anonymous namespaces must therefore differ within such a group. CMake
# keeps a source apart if it has options of its own.
function(plimsoll_unity_build target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cc$")
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    if("WHOLE" IN_LIST ARGN OR NOT group OR IS_ABSOLUTE ${source})
      set(group ${target})
    endif()
    set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${group})
  endforeach()
endfunction()

# plimsoll_library(NAME SOURCES ... [PUBLIC libraries...] [PRIVATE libraries...])
function(plimsoll_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  plimsoll_unity_build(${name})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

# plimsoll_test(NAME SOURCES ... LIBRARIES ...): a GoogleTest executable in build/tests/bin.
# Test bodies are not optimised, which halves their build time; what they test is.
function(plimsoll_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  plimsoll_unity_build(${name} WHOLE)
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} base GTest::gmock GTest::gmock_main)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  set(discovery DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 600)
  gtest_discover_tests(${name} TEST_FILTER "-Gpu/*" ${discovery})
  # One at a time, because some watch the card's free memory.
  gtest_discover_tests(${name} TEST_FILTER "Gpu/*" ${discovery} RESOURCE_LOCK gpu)
endfunction()

# plimsoll_test_tool(NAME SOURCES ... LIBRARIES ...): a benchmark, or a program that the Python
# tests drive, in build/tests/bin.
function(plimsoll_test_tool name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} base)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()
