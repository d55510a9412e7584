find_package(CLI11 REQUIRED)
find_package(yaml-cpp REQUIRED)
pkg_check_modules(EDIT REQUIRED IMPORTED_TARGET libedit)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)

add_executable(plimsoll
  main.cc
  commands/all_quants.cc commands/bench.cc commands/bench_run.cc commands/chat.cc
  commands/chat_commands.cc
  commands/chat_session.cc commands/completion.cc commands/doctor.cc commands/doctor_client.cc
  commands/doctor_device.cc commands/doctor_report.cc
  commands/bench_rate.cc commands/plan_output.cc flags/traffic_flags.cc
  commands/helm_values.cc commands/models.cc commands/plan.cc commands/reference.cc
  commands/run.cc commands/serve.cc commands/status.cc commands/tokenize.cc commands/worker.cc
  flags/access_flags.cc flags/answer_flags.cc flags/command.cc flags/config_file.cc flags/flags.cc
  flags/draft_flags.cc flags/foreign_flags.cc flags/keys_file.cc flags/shared_flags.cc
  host/health_server.cc host/local_cluster.cc host/local_workers.cc host/service_notifier.cc
  host/device_arguments.cc host/keys_watcher.cc
  flags/model_flags.cc host/served_models.cc
  terminal/chat_screen.cc terminal/status_tables.cc terminal/word_wrapper.cc
  terminal/build_info.cc terminal/files.cc terminal/grpc_log.cc terminal/line_reader.cc
  terminal/message_json.cc terminal/progress_bar.cc terminal/signals.cc)
plimsoll_unity_build(plimsoll)
target_link_libraries(plimsoll PRIVATE
  CLI11::CLI11 PkgConfig::EDIT coordinator nlohmann_json::nlohmann_json plimsoll_client version
  PkgConfig::SYSTEMD worker yaml-cpp
  doctor forecast internal_services)
set_target_properties(plimsoll PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Commands run once and do no arithmetic, so they are not worth the time that -O2 takes. Nothing in
# the program may have -O0: the linker keeps the first copy of each template, such as std::string's
# members, and the libraries would then call the slow one.
target_compile_options(plimsoll PRIVATE $<$<CONFIG:Release>:-O1>)
# A wheel's CUDA modules are each built in a tree of their own, and are listed here.
set(gpu_support ${PLIMSOLL_GPU_SUPPORT})
if(PLIMSOLL_WHEEL_MODULES)
  list(JOIN PLIMSOLL_WHEEL_MODULES "\\n" gpu_support)
endif()
set_source_files_properties(terminal/build_info.cc
  PROPERTIES COMPILE_DEFINITIONS "PLIMSOLL_GPU_SUPPORT=\"${gpu_support}\"")
if(TARGET plimsoll_cuda)
  add_dependencies(plimsoll plimsoll_cuda)
endif()

install(TARGETS plimsoll)
