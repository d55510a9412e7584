find_package(OpenSSL REQUIRED)
find_package(gRPC REQUIRED)

plimsoll_library(coordinator_request
  SOURCES request.cc secret.cc
  PUBLIC base
  PRIVATE absl::cord OpenSSL::Crypto)

plimsoll_library(grpc_support SOURCES grpc_support.cc PUBLIC coordinator_request gRPC::grpc++)

plimsoll_library(scheduler
  SOURCES page_pool.cc scheduler.cc window_pool.cc
  PUBLIC base
  PRIVATE absl::hash)

# Everything between a request and the workers' streams. No gRPC, so tests drive it directly.
plimsoll_library(coordinator_core
  SOURCES assignment.cc cluster_engine.cc coordinator.cc deployment.cc deployment_phases.cc
          dispatcher.cc job_builder.cc plan_chooser.cc plan_proto.cc probation.cc
          reply_writer.cc roster.cc status_report.cc
  PUBLIC coordinator_request model planner scheduler text worker_messages
  PRIVATE absl::random_random shard_spec version)

plimsoll_library(coordinator
  SOURCES cluster_service.cc delivery_service.cc server.cc worker_service.cc
          doctor_service.cc examiner.cc
  PUBLIC coordinator_core message_json monitor
  PRIVATE coordinator_api delivery delivery_services gRPC::grpc++_reflection grpc_support
          plimsoll_services worker_services
          doctor doctor_services)

add_subdirectory(api)
add_subdirectory(monitor)
