# Finds the CUDA toolkit, cuBLAS and NCCL, and chooses architectures. Sets PLIMSOLL_CUDA_MAJOR, which
# is 0 for a build without CUDA, and what --version and the package say of them.

set(PLIMSOLL_CUDA AUTO CACHE STRING "Build the CUDA module: AUTO, ON or OFF")
set(PLIMSOLL_CUDA_ARCHITECTURES host CACHE STRING
  "Cards to compile for: host, release, or a list such as 61,86")
option(PLIMSOLL_BUNDLE_CUDA "Install cuBLAS and NCCL beside the CUDA module" OFF)
set(PLIMSOLL_CUDA_MAJOR 0)
set(PLIMSOLL_GPU_SUPPORT "CPU only: built without CUDA and NCCL" CACHE INTERNAL "For --version")

string(TOUPPER "${PLIMSOLL_CUDA}" cuda_wanted)
if(NOT cuda_wanted)
  return()
endif()

execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
  OUTPUT_VARIABLE listing ERROR_QUIET TIMEOUT 30 RESULT_VARIABLE failed)
set(host_architectures)
if(NOT failed)
  string(REPLACE "." "" listing "${listing}")
  string(REGEX MATCHALL "[0-9]+" host_architectures "${listing}")
endif()

# Stops a build that asked for CUDA or whose host has a card, and lets any other go on without it.
macro(without_cuda level problem)
  if(NOT cuda_wanted STREQUAL AUTO)
    message(FATAL_ERROR "PLIMSOLL_CUDA is ${PLIMSOLL_CUDA}, but ${problem}")
  elseif(host_architectures)
    message(FATAL_ERROR "This host has an NVIDIA card, but ${problem} "
      "-DPLIMSOLL_CUDA=OFF builds for CPUs only.")
  endif()
  message(${level} "Building for CPUs only: ${problem}")
  return()
endmacro()

set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH ON)  # For nvcc, and in this folder only.
find_package(CUDAToolkit QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  without_cuda(STATUS "no CUDA toolkit was found. Put nvcc on PATH or set CUDAToolkit_ROOT.")
endif()
if(NOT CUDAToolkit_VERSION_MAJOR MATCHES "^1[23]$")
  without_cuda(WARNING "CUDA ${CUDAToolkit_VERSION} is not supported. Install CUDA 12 or 13.")
endif()

# Both are found by the names that the loader asks for, which are all that NVIDIA's wheels have.
find_library(CUBLAS_LIBRARY libcublas.so.${CUDAToolkit_VERSION_MAJOR}
  HINTS ${CUBLAS_ROOT} ENV CUBLAS_ROOT ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib)
get_filename_component(cublas_folder "${CUBLAS_LIBRARY}" DIRECTORY)
find_path(CUBLAS_INCLUDE_DIR cublas_v2.h HINTS ${cublas_folder}/../include ${CUDAToolkit_INCLUDE_DIRS})
if(NOT CUBLAS_INCLUDE_DIR OR NOT CUBLAS_LIBRARY)
  without_cuda(WARNING "CUDA ${CUDAToolkit_VERSION} was found without cuBLAS. Install \
libcublas-dev, or set CUBLAS_ROOT to the folder that holds include/cublas_v2.h.")
endif()

find_library(NCCL_LIBRARY libnccl.so.2
  HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib)
get_filename_component(nccl_folder "${NCCL_LIBRARY}" DIRECTORY)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${nccl_folder}/../include ${CUDAToolkit_INCLUDE_DIRS})
set(nccl_cure "Set NCCL_ROOT to a folder that holds include/nccl.h, such as nvidia/nccl of the \
wheel nvidia-nccl-cu${CUDAToolkit_VERSION_MAJOR}.")
if(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  without_cuda(WARNING "CUDA ${CUDAToolkit_VERSION} was found without NCCL. ${nccl_cure}")
endif()

# NCCL holds a CUDA runtime of its own. One that is newer than the driver loads, and then fails when
# two cards first connect; and apt's default is the build for the newest CUDA.
file(STRINGS ${NCCL_LIBRARY} nccl_banner REGEX "NCCL version [0-9.]+\\+cuda" LIMIT_COUNT 1)
string(REGEX MATCH "\\+cuda(([0-9]+)\\.[0-9]+)" _ "${nccl_banner}")
set(nccl_cuda_version "${CMAKE_MATCH_1}")
if(nccl_cuda_version AND CMAKE_MATCH_2 GREATER CUDAToolkit_VERSION_MAJOR)
  set(rejected ${NCCL_LIBRARY})
  unset(NCCL_LIBRARY CACHE)
  unset(NCCL_INCLUDE_DIR CACHE)
  without_cuda(WARNING "${rejected} was built for CUDA ${nccl_cuda_version}, and would fail under \
the drivers that CUDA ${CUDAToolkit_VERSION} is for. ${nccl_cure}")
endif()

execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code OUTPUT_VARIABLE listing)
string(REGEX MATCHALL "[0-9]+" nvcc_architectures "${listing}")
list(FILTER nvcc_architectures EXCLUDE REGEX "^5.$")

string(TOLOWER "${PLIMSOLL_CUDA_ARCHITECTURES}" choice)
if(choice STREQUAL release)
  set(wanted 60 61 70 75 80 86 89 90 100 120)
elseif(choice STREQUAL host AND host_architectures)
  set(wanted ${host_architectures})
elseif(choice STREQUAL host)
  # Every card from the oldest that CUDA 13 knows: sm_80's code runs on sm_86 and sm_89 too.
  set(wanted 75 80 90)
else()
  string(REPLACE "." "" choice "${choice}")
  string(REGEX MATCHALL "[0-9]+" wanted "${choice}")
endif()

set(architectures)
foreach(architecture IN LISTS wanted)
  if(architecture IN_LIST nvcc_architectures)
    list(APPEND architectures ${architecture})
  elseif(NOT choice STREQUAL release)
    message(WARNING "CUDA ${CUDAToolkit_VERSION} cannot build Plimsoll for sm_${architecture}. "
      "Cards from sm_60 to sm_70 need CUDA 12, and those from sm_100 need 12.8 or newer.")
  endif()
endforeach()
if(NOT architectures)
  without_cuda(WARNING "PLIMSOLL_CUDA_ARCHITECTURES=${PLIMSOLL_CUDA_ARCHITECTURES} leaves no card \
that CUDA ${CUDAToolkit_VERSION} can compile for.")
endif()
list(REMOVE_DUPLICATES architectures)
list(SORT architectures COMPARE NATURAL)
list(TRANSFORM architectures PREPEND sm_ OUTPUT_VARIABLE names)
list(JOIN names ", " PLIMSOLL_CUDA_BUILT_FOR)
message(STATUS "CUDA ${CUDAToolkit_VERSION}, for ${PLIMSOLL_CUDA_BUILT_FOR}")

# A toolkit refuses a host compiler that is newer than it knows.
if(NOT CMAKE_CUDA_COMPILER)
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -x cu -std=c++20 -E /dev/null
    OUTPUT_QUIET ERROR_VARIABLE complaint RESULT_VARIABLE failed)
  if(failed AND NOT CMAKE_CUDA_HOST_COMPILER AND NOT DEFINED ENV{CUDAHOSTCXX})
    without_cuda(WARNING "CUDA ${CUDAToolkit_VERSION} does not work with this host's compiler. \
Install a newer toolkit, or name an older g++ in CUDAHOSTCXX. It said: ${complaint}")
  endif()
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()

file(READ ${NCCL_INCLUDE_DIR}/nccl.h nccl_header)
string(REGEX MATCH "NCCL_MAJOR ([0-9]+).*NCCL_MINOR ([0-9]+).*NCCL_PATCH ([0-9]+)" _ "${nccl_header}")
set(nccl_version ${CMAKE_MATCH_1}.${CMAKE_MATCH_2}.${CMAKE_MATCH_3})
set_property(GLOBAL PROPERTY PLIMSOLL_CUDA_VERSION ${CUDAToolkit_VERSION})
set_property(GLOBAL PROPERTY PLIMSOLL_NCCL_PACKAGE_VERSION ${nccl_version}-1+cuda${nccl_cuda_version})
set(PLIMSOLL_GPU_SUPPORT
  "CUDA ${CUDAToolkit_VERSION}, NCCL ${nccl_version}, for ${PLIMSOLL_CUDA_BUILT_FOR}"
  CACHE INTERNAL "For --version")

if(PLIMSOLL_BUNDLE_CUDA)
  # Each under the name that the loader asks for.
  function(bundle folder soname)
    file(REAL_PATH ${folder}/${soname} file)
    install(FILES ${file} DESTINATION ${CMAKE_INSTALL_BINDIR}/../lib/plimsoll RENAME ${soname})
  endfunction()
  bundle(${cublas_folder} libcublas.so.${CUDAToolkit_VERSION_MAJOR})
  bundle(${cublas_folder} libcublasLt.so.${CUDAToolkit_VERSION_MAJOR})
  bundle(${nccl_folder} libnccl.so.2)
endif()

# Machine code for each, and PTX of the newest for cards that are newer still.
list(POP_BACK architectures newest)
list(TRANSFORM architectures APPEND -real)
set(CMAKE_CUDA_ARCHITECTURES ${architectures} ${newest})
enable_language(CUDA)
set(PLIMSOLL_CUDA_MAJOR ${CUDAToolkit_VERSION_MAJOR})

# CMake 3.25.1 knows no C++20 flag for nvcc.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
set(nvcc_options --expt-relaxed-constexpr -Wno-deprecated-gpu-targets)
if(PLIMSOLL_WERROR)
  list(APPEND nvcc_options -Werror=all-warnings)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")
