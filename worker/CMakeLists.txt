find_package(Gloo REQUIRED)

# Everything between a coordinator's stream and a device. No gRPC, so tests drive it directly.
plimsoll_library(worker_core
  SOURCES device.cc epoch_worker.cc forward_pass.cc gloo_communicator.cc links.cc
          nccl_environment.cc pulse.cc rendezvous.cc session.cc shard_loader.cc shard_runner.cc
          model_supply.cc step_inputs.cc watchdog.cc
  PUBLIC base kernels model planner worker_messages
  PRIVATE absl::random_random gloo shard_spec version)

plimsoll_library(worker
  SOURCES coordinator_channel.cc coordinator_stream.cc device_process.cc supervisor.cc
  PUBLIC worker_core
  PRIVATE plimsoll_tls worker_services)
