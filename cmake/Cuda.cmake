# Finds the CUDA toolkit and NCCL, and chooses architectures. Sets PLIMSOLL_CUDA_MAJOR, which is 0
# for a build without CUDA, and global properties for --version and the package.

set(PLIMSOLL_CUDA AUTO CACHE STRING "Build the CUDA module: AUTO, ON or OFF")
set(PLIMSOLL_CUDA_ARCHITECTURES host CACHE STRING
  "Cards to compile for: host, release, or a list such as 61,86")
option(PLIMSOLL_BUNDLE_CUDA "Install cuBLAS and NCCL beside the CUDA module" OFF)
set(PLIMSOLL_CUDA_MAJOR 0)
set_property(GLOBAL PROPERTY PLIMSOLL_GPU_SUPPORT "CPU only: built without CUDA and NCCL")

string(TOUPPER "${PLIMSOLL_CUDA}" cuda_wanted)
if(NOT cuda_wanted)
  return()
endif()

# Stops a build that asked for CUDA, and lets any other go on without it.
macro(without_cuda level problem)
  if(NOT cuda_wanted STREQUAL AUTO)
    message(FATAL_ERROR "PLIMSOLL_CUDA is ${PLIMSOLL_CUDA}, but ${problem}")
  endif()
  message(${level} "Building for CPUs only: ${problem}")
  return()
endmacro()

set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH ON)  # For nvcc, and in this folder only.
find_package(CUDAToolkit QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  without_cuda(STATUS "no CUDA toolkit was found. Put nvcc on PATH or set CUDAToolkit_ROOT.")
endif()
if(CUDAToolkit_VERSION VERSION_LESS 12)
  without_cuda(WARNING "CUDA ${CUDAToolkit_VERSION} is too old. Install CUDA 12 or 13.")
endif()
if(NOT TARGET CUDA::cublas)
  without_cuda(WARNING "CUDA ${CUDAToolkit_VERSION} has no cuBLAS. Install libcublas-dev.")
endif()
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${NCCL_ROOT}/lib ${CUDAToolkit_LIBRARY_DIR})
get_filename_component(nccl_folder "${NCCL_LIBRARY}" DIRECTORY)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${nccl_folder}/../include ${CUDAToolkit_INCLUDE_DIRS})
if(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  without_cuda(WARNING "CUDA ${CUDAToolkit_VERSION} was found without NCCL. Install libnccl-dev, \
or set NCCL_ROOT to the folder that holds include/nccl.h.")
endif()

execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code OUTPUT_VARIABLE listing)
string(REGEX MATCHALL "[0-9]+" nvcc_architectures "${listing}")
list(FILTER nvcc_architectures EXCLUDE REGEX "^5.$")

string(TOLOWER "${PLIMSOLL_CUDA_ARCHITECTURES}" choice)
if(choice STREQUAL release)
  set(wanted 60 61 70 75 80 86 89 90 100 120)
elseif(choice STREQUAL host)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE listing ERROR_QUIET TIMEOUT 30 RESULT_VARIABLE failed)
  string(REPLACE "." "" listing "${listing}")
  string(REGEX MATCHALL "[0-9]+" wanted "${listing}")
  if(failed OR NOT wanted)
    # The oldest card that CUDA 13 knows, and the oldest with every instruction that the kernels use.
    set(wanted 75 90)
  endif()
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

file(READ ${NCCL_INCLUDE_DIR}/nccl.h nccl_header)
string(REGEX MATCH "NCCL_MAJOR ([0-9]+).*NCCL_MINOR ([0-9]+).*NCCL_PATCH ([0-9]+)" _ "${nccl_header}")
set(nccl_version ${CMAKE_MATCH_1}.${CMAKE_MATCH_2}.${CMAKE_MATCH_3})
set_property(GLOBAL PROPERTY PLIMSOLL_CUDA_VERSION ${CUDAToolkit_VERSION})
set_property(GLOBAL PROPERTY PLIMSOLL_NCCL_VERSION ${nccl_version})
set_property(GLOBAL PROPERTY PLIMSOLL_GPU_SUPPORT
  "CUDA ${CUDAToolkit_VERSION}, NCCL ${nccl_version}, for ${PLIMSOLL_CUDA_BUILT_FOR}")

if(PLIMSOLL_BUNDLE_CUDA)
  # Each under the name that the loader asks for.
  function(bundle library soname)
    file(REAL_PATH ${library} file)
    install(FILES ${file} DESTINATION ${CMAKE_INSTALL_BINDIR}/../lib/plimsoll RENAME ${soname})
  endfunction()
  bundle(${CUDA_cublas_LIBRARY} libcublas.so.${CUDAToolkit_VERSION_MAJOR})
  bundle(${CUDA_cublasLt_LIBRARY} libcublasLt.so.${CUDAToolkit_VERSION_MAJOR})
  bundle(${NCCL_LIBRARY} libnccl.so.2)
endif()

# Machine code for each, and PTX of the newest for cards that are newer still.
list(POP_BACK architectures newest)
list(TRANSFORM architectures APPEND -real)
set(CMAKE_CUDA_ARCHITECTURES ${architectures} ${newest})
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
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
