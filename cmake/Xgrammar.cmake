# Finds the xgrammar that ./dev installed. It lies outside the build tree, so all trees share it.

file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/xgrammar/requirements.txt pin REGEX "^xgrammar==")
string(REGEX MATCH "[0-9.]+" xgrammar_version "${pin}")
set(user_cache "$ENV{XDG_CACHE_HOME}")
if(NOT user_cache)
  set(user_cache "$ENV{HOME}/.cache")
endif()

# A tree that was configured for an earlier version must look again.
unset(xgrammar_DIR CACHE)
find_package(xgrammar CONFIG QUIET HINTS ${user_cache}/plimsoll/xgrammar-${xgrammar_version})
if(NOT xgrammar_FOUND)
  message(FATAL_ERROR "xgrammar ${xgrammar_version} was not found. './dev install xgrammar' builds "
                      "it. Or build it with cmake/xgrammar, and set xgrammar_ROOT to its prefix.")
endif()
cmake_path(SET XGRAMMAR_NOTICE NORMALIZE ${xgrammar_DIR}/../../../share/licenses/xgrammar)
