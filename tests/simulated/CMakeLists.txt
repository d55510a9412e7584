# The CUDA module's own runtime files, over stand-ins for NVIDIA's libraries. Only the headers are
# NVIDIA's. tests/simulated_gpu puts the results beside a copy of the executable.
if(NOT TARGET plimsoll_cuda)
  return()
endif()
option(PLIMSOLL_COVERAGE "Count the lines of kernels/cuda/runtime that simulated cards run" OFF)

get_target_property(runtime_sources plimsoll_cuda RUNTIME_SOURCES)
get_target_property(nvidia_headers plimsoll_cuda NVIDIA_HEADERS)
list(TRANSFORM runtime_sources PREPEND ${PROJECT_SOURCE_DIR}/kernels/cuda/)

plimsoll_library(simulated_machine SOURCES machine.cc PUBLIC base)

# It is both libcuda.so.1 and libnvidia-ml.so.1.
add_library(simulated_driver MODULE driver.cc)
target_link_libraries(simulated_driver PRIVATE simulated_machine)

plimsoll_library(simulated_libraries
  SOURCES blas.cc card_memory.cc card_stream.cc collective.cc nccl.cc runtime.cc side_queue.cc
  PRIVATE emulated_kernels gemm_model simulated_machine)
target_include_directories(simulated_libraries SYSTEM PUBLIC ${nvidia_headers})

add_library(simulated_cuda MODULE ${runtime_sources})
plimsoll_unity_build(simulated_cuda)
target_link_libraries(simulated_cuda
  PRIVATE cuda_backend emulated_kernels simulated_libraries ${CMAKE_DL_LIBS})
# It runs on any card. The T4 is left out so that tests can have one refused for want of code.
target_compile_definitions(simulated_cuda PRIVATE PLIMSOLL_CUDA_BUILT_FOR="sm_61, sm_80, sm_90")
target_compile_options(simulated_cuda PRIVATE -O0)
target_link_options(simulated_cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
set_target_properties(simulated_cuda PROPERTIES CXX_VISIBILITY_PRESET hidden)

if(PLIMSOLL_COVERAGE)
  target_compile_options(simulated_cuda PRIVATE --coverage)
  target_link_options(simulated_cuda PRIVATE --coverage)
  target_compile_definitions(simulated_libraries PRIVATE PLIMSOLL_COVERAGE)
endif()
