find_package(Gloo REQUIRED)

# Everything between a coordinator's stream and a device. No gRPC, so tests drive it directly.
plimsoll_library(worker_core
  SOURCES device.cc epoch_worker.cc forward_pass.cc gloo_communicator.cc links.cc
          nccl_environment.cc pulse.cc rendezvous.cc session.cc shard_loader.cc shard_runner.cc
          message_checker.cc model_supply.cc step_inputs.cc watchdog.cc
          child_process.cc host_facts.cc link_speed.cc peer_to_peer.cc shared_memory_group.cc
  PUBLIC base kernels model planner worker_messages
  PRIVATE absl::random_random doctor gloo shard_spec version)

plimsoll_library(worker
  SOURCES coordinator_channel.cc coordinator_stream.cc device_process.cc supervisor.cc
          delivery/cache_folder.cc delivery/courier.cc delivery/own_copy.cc delivery/parcel_set.cc
          delivery/supply.cc delivery/weight_cache.cc
          host_agent.cc tcp_link.cc
  PUBLIC worker_core
  PRIVATE doctor doctor_services delivery delivery_services plimsoll_tls shard_spec worker_services)
