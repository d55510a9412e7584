include(${PROJECT_SOURCE_DIR}/cmake/Cuda.cmake)

target_sources(kernels PRIVATE ../cuda_module.cc)
target_link_libraries(kernels PRIVATE absl::strings ${CMAKE_DL_LIBS})

# The back end and its kernels need no toolkit: the tests compile both for the host.
plimsoll_library(cuda_backend SOURCES cuda_backend.cc mixtures.cc products.cc tiers.cc weight_order.cc
  PUBLIC base)
set(kernel_sources
  attention/attend_plain.cu attention/attend_split.cu attention/attend_tiles.cu
  common/activations.cu common/gates.cu common/weights.cu
  common/repack.cu experts/given_choices.cu
  experts/experts_matmul.cu experts/experts_matvec.cu experts/routing.cu
  matmul/int8_input.cu matmul/int8_matmul.cu
  matmul/matmul.cu matmul/matvec.cu matmul/read_through.cu
  common/streams.cu rows/attend_rows.cu rows/choose_keys.cu rows/heads.cu
  recurrent/delta_net.cu sampling/sample.cu sampling/sample_slices.cu)
set_target_properties(cuda_backend PROPERTIES
  EXCLUDE_FROM_ALL ON KERNEL_SOURCES "${kernel_sources}" CUDA_MAJOR ${PLIMSOLL_CUDA_MAJOR})

# The executable would load a module that an earlier build left behind.
set(module_folder ${CMAKE_INSTALL_BINDIR}/../lib/plimsoll)
set(stale libplimsoll_cuda.so.12 libplimsoll_cuda.so.13)
list(REMOVE_ITEM stale libplimsoll_cuda.so.${PLIMSOLL_CUDA_MAJOR})
if(NOT PLIMSOLL_CUDA_MAJOR)
  list(APPEND stale libplimsoll_cuda.so)
endif()
foreach(name ${stale})
  file(REMOVE ${PROJECT_BINARY_DIR}/${name})
  install(CODE "file(REMOVE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${module_folder}/${name}\")")
endforeach()

if(NOT PLIMSOLL_CUDA_MAJOR)
  return()
endif()

set(runtime_sources
  runtime/blas.cc runtime/driver_memory.cc runtime/nccl_network.cc runtime/runtime_device.cc
  runtime/runtime_stream.cc runtime/side_stream.cc)
add_library(plimsoll_cuda SHARED ${kernel_sources} ${runtime_sources})
# The simulated cards compile these against stand-ins for the libraries.
set_target_properties(plimsoll_cuda PROPERTIES
  RUNTIME_SOURCES "${runtime_sources}"
  NVIDIA_HEADERS "${CUDAToolkit_INCLUDE_DIRS};${NCCL_INCLUDE_DIR}")
plimsoll_unity_build(plimsoll_cuda)
target_link_libraries(plimsoll_cuda
  PRIVATE cuda_backend CUDA::cudart_static ${CUBLAS_LIBRARY} ${NCCL_LIBRARY} ${CMAKE_DL_LIBS})
target_include_directories(plimsoll_cuda SYSTEM PRIVATE ${NCCL_INCLUDE_DIR} ${CUBLAS_INCLUDE_DIR})
target_compile_definitions(plimsoll_cuda
  PRIVATE PLIMSOLL_CUDA_BUILT_FOR="${PLIMSOLL_CUDA_BUILT_FOR}")
target_link_options(plimsoll_cuda PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(plimsoll_cuda PROPERTIES
  SOVERSION ${PLIMSOLL_CUDA_MAJOR}
  CXX_VISIBILITY_PRESET hidden
  CUDA_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  INSTALL_RPATH $ORIGIN)
if(NOT PLIMSOLL_BUNDLE_CUDA)
  # cuBLAS and NCCL stay where the build found them.
  set_target_properties(plimsoll_cuda PROPERTIES
    INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
endif()
install(TARGETS plimsoll_cuda LIBRARY DESTINATION ${module_folder})
