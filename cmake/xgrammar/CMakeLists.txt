# Builds and installs xgrammar from its source package, in the folder XGRAMMAR_SOURCE. ./dev does so
# once for all build trees.
#
# xgrammar's own build file is not used. It makes warnings errors, leaves link-time bytecode that
# only the same compiler can link, and installs nothing by which CMake could find the library.
cmake_minimum_required(VERSION 3.25)
project(xgrammar LANGUAGES CXX)

# replace_in(FILE OLD NEW): mends a source. A new version of xgrammar must be looked at again.
function(replace_in file old new)
  file(READ ${XGRAMMAR_SOURCE}/${file} text)
  string(FIND "${text}" "${new}" mended)
  string(FIND "${text}" "${old}" found)
  if(mended EQUAL -1 AND found EQUAL -1)
    message(FATAL_ERROR "${file} no longer has the code that is mended here: ${old}")
  elseif(mended EQUAL -1)
    string(REPLACE "${old}" "${new}" text "${text}")
    file(WRITE ${XGRAMMAR_SOURCE}/${file} "${text}")
  endif()
endfunction()

# In a regex, X? and X{n,} jump to one of X's own final states, and from there X may go on. So
# 4(\.\d{1,3})? matches 455. ConstraintTest.RandomRegexes shows both faults.
replace_in(cpp/fsm.cc "FSMWithStartEnd FSMWithStartEnd::Optional() const {"
  "FSMWithStartEnd FSMWithStartEnd::Optional() const {
  return Union({*this, FSMWithStartEnd(FSM(1), 0, {0}, false)});")
replace_in(cpp/fsm_builder.cc "// Handling {n,}"
  "if (!has_upper_bound) {
    std::vector<FSMWithStartEnd> parts(state.lower_bound, child);
    parts.push_back(child.Star());
    return ResultOk(FSMWithStartEnd::Concat(parts));
  }")
# A class that spans lengths of UTF-8 takes overlong forms too, which decode to several U+FFFD.
replace_in(cpp/fsm_builder.cc "// Ensure max and min are valid unicode value."
  "constexpr uint32_t kMin2BytesUnicode = 0xC280, kMin3BytesUnicode = 0xE0A080,
                     kMin4BytesUnicode = 0xF0908080;")

file(GLOB sources ${XGRAMMAR_SOURCE}/cpp/*.cc ${XGRAMMAR_SOURCE}/cpp/converter_ext/*.cc
                  ${XGRAMMAR_SOURCE}/cpp/support/*.cc)
add_library(xgrammar STATIC ${sources})
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 POSITION_INDEPENDENT_CODE ON)
target_include_directories(xgrammar PRIVATE
  ${XGRAMMAR_SOURCE}/include ${XGRAMMAR_SOURCE}/3rdparty/picojson
  ${XGRAMMAR_SOURCE}/3rdparty/dlpack/include)
target_compile_options(xgrammar PRIVATE -O2 -w -fmacro-prefix-map=${XGRAMMAR_SOURCE}/=)
# Its messages quote clients' grammars, so they go to functions of ours and not to the log.
target_compile_definitions(xgrammar PRIVATE
  NDEBUG XGRAMMAR_LOG_CUSTOMIZE=1 XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_ENABLE_INTERNAL_CHECK=0)

install(TARGETS xgrammar EXPORT xgrammar ARCHIVE DESTINATION lib INCLUDES DESTINATION include)
install(EXPORT xgrammar FILE xgrammar-config.cmake NAMESPACE xgrammar::
        DESTINATION lib/cmake/xgrammar)
install(DIRECTORY ${XGRAMMAR_SOURCE}/include/ ${XGRAMMAR_SOURCE}/3rdparty/dlpack/include/
        DESTINATION include)

# picojson, which is compiled in, has its licence at the top of its one header.
file(READ ${XGRAMMAR_SOURCE}/NOTICE notice)
file(READ ${XGRAMMAR_SOURCE}/3rdparty/picojson/picojson.h picojson LIMIT 4096)
string(FIND "${picojson}" "*/" end)
string(SUBSTRING "${picojson}" 0 ${end} picojson)
file(WRITE ${PROJECT_BINARY_DIR}/xgrammar
  "${notice}\nLicensed under the Apache License, Version 2.0. It contains picojson:\n\n${picojson}*/\n")
install(FILES ${PROJECT_BINARY_DIR}/xgrammar DESTINATION share/licenses)
