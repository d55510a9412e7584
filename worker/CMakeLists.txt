find_package(Boost 1.74 REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(Gloo REQUIRED)

# Apart from the other links, so that they need not wait for Asio to compile.
plimsoll_library(tcp_link SOURCES links/tcp_link.cc PUBLIC base PRIVATE Boost::headers)
target_compile_options(tcp_link PRIVATE $<$<CONFIG:Release>:-O1>)
plimsoll_library(peer_sockets
  SOURCES links/peer_sockets.cc links/rendezvous.cc
  PUBLIC base
  PRIVATE Boost::headers)

# Everything between a coordinator's stream and a device. No gRPC, so tests drive it directly.
plimsoll_library(worker_core
  SOURCES
    compute/drafter_runner.cc compute/penalty_history.cc
    compute/first_run_check.cc compute/forward_pass.cc compute/mask_inbox.cc compute/operators.cc
    compute/readouts.cc compute/shard_loader.cc compute/shard_runner.cc compute/step_inputs.cc
    compute/handover.cc compute/lane.cc compute/step_halves.cc
    compute/ngram_rows.cc compute/projections.cc compute/row_operators.cc
    compute/stream_operators.cc
    offload/expert_cache.cc offload/host_space.cc offload/offload_runner.cc offload/part_mover.cc
    tuning/device_timer.cc tuning/measure_rates.cc tuning/tier_timing.cc tuning/tuner.cc
    tuning/tuning_file.cc
    links/gloo_communicator.cc links/link_speed.cc links/links.cc links/nccl_environment.cc
    links/peer_to_peer.cc links/shared_memory_group.cc
    delivery/model_supply.cc
    process/child_process.cc process/device.cc process/device_status.cc process/host_facts.cc
    process/watchdog.cc
    session/epoch_worker.cc session/message_checker.cc session/session.cc
  PUBLIC base kernel_check kernels model peer_sockets planner worker_messages
  PRIVATE absl::random_random doctor gloo shard_spec tcp_link version)
set_source_files_properties(links/gloo_communicator.cc PROPERTIES
  COMPILE_OPTIONS "-idirafter${PROJECT_SOURCE_DIR}/cmake/missing")

plimsoll_library(worker
  SOURCES
    daemon/host_agent.cc daemon/supervisor.cc
    delivery/cache_folder.cc delivery/chunk_set.cc delivery/delivery_client.cc delivery/own_copy.cc
    delivery/supply.cc delivery/weight_cache.cc
    process/coordinator_channel.cc
    session/coordinator_stream.cc session/device_process.cc
  PUBLIC worker_core
  PRIVATE delivery doctor internal_services OpenSSL::Crypto plimsoll_tls shard_spec)
plimsoll_unity_build(worker WHOLE)
