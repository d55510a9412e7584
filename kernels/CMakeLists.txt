set(simd_sources cpu/simd/portable.cc)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND simd_sources cpu/simd/avx2.cc cpu/simd/avx512.cc cpu/simd/avx512_vnni.cc)
  set_property(SOURCE cpu/simd/avx2.cc PROPERTY COMPILE_OPTIONS -mavx2 -mfma -mf16c)
  # GCC 12 takes its own AVX-512 headers' undefined vectors for mistakes (GCC bug 105593).
  set_property(SOURCE cpu/simd/avx512.cc cpu/simd/avx512_vnni.cc
    PROPERTY COMPILE_OPTIONS -mavx512f -mavx512bw -mfma -mf16c -Wno-uninitialized)
  set_property(SOURCE cpu/simd/avx512_vnni.cc APPEND PROPERTY COMPILE_OPTIONS -mavx512vnni)
endif()
# Optimised in every build type, since cpu/simd/vector.h counts on inlining. A compiler that fused
# multiplications and additions as it pleased would round one tile shape differently from another.
set_property(SOURCE ${simd_sources} APPEND PROPERTY COMPILE_OPTIONS -O2 -ffp-contract=off)
# Their short loops over a tile's rows are vectorised only at this level.
set_property(SOURCE cpu/experts.cc cpu/operations.cc
  PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
set_property(SOURCE cpu/row_attention.cc cpu/streams.cc
  PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3> -ffp-contract=off)

plimsoll_library(kernels
  SOURCES
    dequantize.cc cpu/attention.cc cpu/topology.cc
    cpu/cpu_backend.cc cpu/experts.cc cpu/host_memory.cc cpu/kv_page.cc
    cpu/operations.cc cpu/packing.cc cpu/sampler.cc cpu/thread_pool.cc ${simd_sources}
    cpu/choose_keys.cc cpu/heads.cc cpu/routing.cc cpu/row_attention.cc cpu/streams.cc
  PUBLIC base absl::function_ref)
# GCC 12 can rewrite a loop's addresses relative to a null pointer, take that for a crash, and drop
# every call to the function. It did so to the widening of Q4_0 keys.
target_compile_options(kernels PRIVATE -fno-delete-null-pointer-checks)

plimsoll_library(kernel_check
  SOURCES check/cases.cc check/fixture.cc check/kernel_check.cc check/random_weights.cc
    check/repack_check.cc
    check/row_cases.cc
  PUBLIC kernels)

add_subdirectory(cuda)
