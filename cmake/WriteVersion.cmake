# Run at every build with SOURCE_DIR, VERSION and OUTPUT set. Touches OUTPUT only if it changes.
#
# A build is named by its sources and not by a commit, which an archive lacks and an edited tree
# does not match.
file(GLOB lists RELATIVE ${SOURCE_DIR} ${SOURCE_DIR}/*/CMakeLists.txt)
list(FILTER lists EXCLUDE REGEX "^(deploy|examples|tests)/")
set(digests "")
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  file(GLOB_RECURSE files RELATIVE ${SOURCE_DIR} ${SOURCE_DIR}/${folder}/*)
  list(FILTER files INCLUDE REGEX "/[^./][^/]*\\.(cc|h|cu|cuh|inc|proto)$")
  foreach(file IN LISTS files)
    file(SHA1 ${SOURCE_DIR}/${file} digest)
    string(APPEND digests "${digest} ${file}\n")
  endforeach()
endforeach()
string(SHA1 digest "${digests}")
string(SUBSTRING ${digest} 0 10 digest)
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT [[
#include "base/version.h"
const char* plimsoll::Version() { return "@VERSION@+@digest@"; }
]] @ONLY)
