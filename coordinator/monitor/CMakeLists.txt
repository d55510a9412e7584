pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)

# The status page is one document. Its content security policy names the digests of its two parts.
file(READ page/page.css page_style)
file(READ page/page.js page_script)
file(READ page/page.html page_html)
foreach(part style script)
  string(SHA256 hex "${page_${part}}")
  string(REGEX REPLACE "(..)" "\\\\x\\1" page_${part}_digest ${hex})  # As a C++ string's escapes.
endforeach()
string(CONFIGURE "${page_html}" page_html @ONLY)
configure_file(page/page.cc.in page.cc @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
             page/page.css page/page.html page/page.js)

plimsoll_library(monitor
  SOURCES key_metrics.cc metrics.cc observed_engine.cc routes.cc ${CMAKE_CURRENT_BINARY_DIR}/page.cc
  PUBLIC coordinator_api plimsoll_messages
  PRIVATE message_json PkgConfig::PROMETHEUS)
