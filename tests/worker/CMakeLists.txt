plimsoll_test_tool(split_probe
  SOURCES split_probe.cc
  LIBRARIES coordinator_core emulated_cuda worker_core)
plimsoll_test(worker_test
  SOURCES nccl_environment_test.cc outbox_test.cc chunk_set_test.cc gloo_group_test.cc
          shared_memory_group_test.cc step_halves_test.cc step_padding_test.cc tuning_test.cc
          watchdog_test.cc expert_cache_test.cc
  LIBRARIES worker)
