plimsoll_library(fake_workers SOURCES fake_workers.cc PUBLIC coordinator_core PRIVATE version)

plimsoll_test(coordinator_test
  SOURCES blame_test.cc coordinator_test.cc mask_test.cc planning_test.cc rdma_test.cc
          recovery_test.cc scheduler_test.cc speculation_test.cc
  LIBRARIES fake_workers)

plimsoll_test_tool(recovery_simulation
  SOURCES simulation/main.cc simulation/worker.cc
  LIBRARIES fake_workers)
add_test(NAME RecoverySimulation COMMAND recovery_simulation 0 10000)

plimsoll_test_tool(coordinator_benchmark
  SOURCES ../benchmarks/coordinator_benchmark.cc
  LIBRARIES benchmark::benchmark fake_workers)

add_subdirectory(api)
