pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)

# The status page is one document. Its content security policy names the digests of its two parts.
file(READ page/page.css page_style)
file(READ page/page.js page_script)
file(READ page/page.html page_html)
string(SHA256 page_style_digest "${page_style}")
string(SHA256 page_script_digest "${page_script}")
string(CONFIGURE "${page_html}" page_html @ONLY)
configure_file(page/page.cc.in page.cc @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
             page/page.css page/page.html page/page.js)

plimsoll_library(monitor
  SOURCES metrics.cc observed_engine.cc routes.cc ${CMAKE_CURRENT_BINARY_DIR}/page.cc
  PUBLIC coordinator_api plimsoll_messages
  PRIVATE message_json PkgConfig::PROMETHEUS)
