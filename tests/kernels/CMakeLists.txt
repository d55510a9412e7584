plimsoll_library(kernel_test_support
  SOURCES reference.cc rig.cc
  PUBLIC kernel_check)

# Objects, since nothing refers to a test and the linker would leave it in an archive.
add_library(backend_suite OBJECT
  backend_suite.cc backend_suite_attention.cc backend_suite_convert.cc backend_suite_experts.cc
    backend_suite_recurrent.cc backend_suite_sampling.cc backend_suite_rows.cc)
plimsoll_unity_build(backend_suite)
target_compile_options(backend_suite PRIVATE -O0)
target_link_libraries(backend_suite PUBLIC kernel_test_support GTest::gmock)

plimsoll_library(avx512_model SOURCES avx512_model.cc PUBLIC kernels)
# Its 64-byte vectors never leave the file, so how they are passed does not matter.
target_compile_options(avx512_model PRIVATE -O1 -ffp-contract=off -Wno-psabi)

plimsoll_test(cpu_test SOURCES cpu_test.cc topology_test.cc LIBRARIES backend_suite avx512_model)
plimsoll_test_tool(blocks_tool SOURCES blocks_tool.cc LIBRARIES kernel_test_support)
plimsoll_test_tool(cpu_kernels_benchmark
  SOURCES ../benchmarks/cpu_kernels_benchmark.cc
  LIBRARIES kernel_test_support benchmark::benchmark)

add_subdirectory(cuda)
