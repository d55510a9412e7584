find_package(CLI11 REQUIRED)
find_package(yaml-cpp REQUIRED)
pkg_check_modules(EDIT REQUIRED IMPORTED_TARGET libedit)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)

add_executable(plimsoll
  doctor.cc doctor_client.cc doctor_device.cc
  access_flags.cc all_quants.cc grpc_log.cc
  build_info.cc completion.cc health_server.cc helm_values.cc reference.cc service_notifier.cc
  bench.cc bench_run.cc chat.cc chat_session.cc command.cc config_file.cc files.cc flags.cc
  line_reader.cc local_cluster.cc
  local_workers.cc main.cc message_json.cc plan.cc progress_bar.cc run.cc serve.cc shared_flags.cc
  signals.cc status.cc tokenize.cc worker.cc)
target_link_libraries(plimsoll PRIVATE
  CLI11::CLI11 PkgConfig::EDIT coordinator nlohmann_json::nlohmann_json plimsoll_client version
  PkgConfig::SYSTEMD worker yaml-cpp
  doctor doctor_services)
set_target_properties(plimsoll PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# These run once and take long to optimise.
set_source_files_properties(command.cc completion.cc helm_values.cc reference.cc
  PROPERTIES COMPILE_OPTIONS -O0)
get_property(gpu_support GLOBAL PROPERTY PLIMSOLL_GPU_SUPPORT)
set_source_files_properties(build_info.cc
  PROPERTIES COMPILE_DEFINITIONS "PLIMSOLL_GPU_SUPPORT=\"${gpu_support}\"")
if(TARGET plimsoll_cuda)
  add_dependencies(plimsoll plimsoll_cuda)
endif()

install(TARGETS plimsoll)
