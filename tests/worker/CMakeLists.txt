plimsoll_test_tool(split_probe
  SOURCES split_probe.cc
  LIBRARIES coordinator_core emulated_cuda worker_core)
plimsoll_test(parcel_set_test SOURCES parcel_set_test.cc LIBRARIES worker)
