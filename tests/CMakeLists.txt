find_package(GTest REQUIRED)
find_package(benchmark REQUIRED)
include(GoogleTest)

foreach(folder base model text kernels simulated planner doctor worker coordinator fuzz)
  add_subdirectory(${folder})
endforeach()
