find_package(Boost REQUIRED COMPONENTS context)

# The kernels, compiled as C++ over the model of a thread block.
get_target_property(kernel_sources cuda_backend KERNEL_SOURCES)
list(TRANSFORM kernel_sources PREPEND ${PROJECT_SOURCE_DIR}/kernels/cuda/)
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
  "-include;tests/kernels/cuda/intrinsics_model.h;-fno-strict-aliasing")
add_library(emulated_kernels STATIC ${kernel_sources} block_model.cc intrinsics_model.cc)
target_include_directories(emulated_kernels PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_options(emulated_kernels PUBLIC -Wno-unknown-pragmas)
# Inside a module, the usual model would make each use of threadIdx a call.
target_compile_options(emulated_kernels PRIVATE -ftls-model=initial-exec)
target_link_libraries(emulated_kernels PRIVATE Boost::context)

plimsoll_library(gemm_model SOURCES gemm_model.cc PUBLIC kernels)
# So that its sums are vectorised. A card adds in an order of its own too.
target_compile_options(gemm_model PRIVATE -O3 -fassociative-math -fno-signed-zeros -fno-trapping-math)

plimsoll_library(emulated_cuda
  SOURCES emulated_backend.cc
  PUBLIC kernels
  PRIVATE cuda_backend emulated_kernels gemm_model)

plimsoll_library(cuda_test_support SOURCES random_layer.cc PUBLIC kernel_test_support)
plimsoll_test(cuda_test
  SOURCES cuda_test.cc divided_work_test.cc product_launches_test.cc product_tiers_test.cc
  LIBRARIES backend_suite cuda_test_support emulated_cuda)

# Apart from the rest, because it puts a stand-in where the driver's library would be loaded.
add_library(fake_cuda_driver SHARED fake_driver.cc)
target_include_directories(fake_cuda_driver PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(fake_cuda_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
plimsoll_test(cuda_tools_test
  SOURCES tile_work_test.cc tools_test.cc
  LIBRARIES kernels emulated_kernels fake_cuda_driver)
target_compile_definitions(cuda_tools_test
  PRIVATE PLIMSOLL_CUDA_MAJOR=$<TARGET_PROPERTY:cuda_backend,CUDA_MAJOR>)

plimsoll_test_tool(launch_shapes
  SOURCES launch_shapes.cc
  LIBRARIES emulated_cuda kernel_check ${CMAKE_DL_LIBS})

plimsoll_test_tool(nccl_ranks SOURCES nccl_ranks.cc LIBRARIES kernel_test_support worker_core)
add_test(NAME NcclRanksAgree COMMAND nccl_ranks)
set_tests_properties(NcclRanksAgree PROPERTIES
  SKIP_RETURN_CODE 77 TIMEOUT 600 RESOURCE_LOCK gpu)

plimsoll_test_tool(cuda_benchmark
  SOURCES cuda_benchmark.cc
  LIBRARIES cuda_test_support emulated_cuda benchmark::benchmark)

# An executable looks for the module beside itself.
if(TARGET plimsoll_cuda)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  file(CREATE_LINK ../../libplimsoll_cuda.so ${PROJECT_BINARY_DIR}/tests/bin/libplimsoll_cuda.so
    SYMBOLIC)
endif()
