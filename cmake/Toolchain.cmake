# Language level, warnings and build speed.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
# GCC 12 reports overlapping copies inside std::string that cannot happen (GCC bug 105329).
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>")
# In a unity build GCC takes every source for a header, where a member's type may not be file-local.
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>")
# Keeps the checkout's path out of the objects, so that ccache can share them between checkouts.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=>")
if(PLIMSOLL_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Werror>")
else()
  # A kind that a switch leaves out is an error in every build.
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Werror=switch>")
endif()
if(PLIMSOLL_SANITIZE)
  add_link_options(-fsanitize=${PLIMSOLL_SANITIZE})
endif()

# Turns the sanitizer on for every folder that is added from here on. Where only some are
# instrumented the aim is a quick build, so those are not optimised.
macro(plimsoll_instrument)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${PLIMSOLL_SANITIZE};-g1>")
  if(PLIMSOLL_SANITIZE STREQUAL thread)
    # ThreadSanitizer cannot see Asio's fences, which at worst makes it report a race that is none.
    add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-tsan>")
  endif()
  if(NOT PLIMSOLL_SANITIZE_FROM STREQUAL base)
    add_compile_options(-O0)
  endif()
endmacro()

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()
find_program(MOLD mold)
if(MOLD)
  add_link_options(-fuse-ld=mold)
endif()

# A conda environment on PATH would otherwise lend its own libcurl or protoc, which do not work with
# the system's other libraries. CMAKE_PREFIX_PATH still chooses others on purpose.
set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH OFF)
