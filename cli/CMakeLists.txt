find_package(CLI11 REQUIRED)
find_package(yaml-cpp REQUIRED)
pkg_check_modules(EDIT REQUIRED IMPORTED_TARGET libedit)

add_executable(plimsoll
  access_flags.cc grpc_log.cc
  bench.cc bench_run.cc chat.cc chat_session.cc command.cc config_file.cc files.cc flags.cc
  line_reader.cc local_cluster.cc
  local_workers.cc main.cc message_json.cc plan.cc progress_bar.cc run.cc serve.cc shared_flags.cc
  signals.cc status.cc tokenize.cc worker.cc)
target_link_libraries(plimsoll PRIVATE
  CLI11::CLI11 PkgConfig::EDIT coordinator nlohmann_json::nlohmann_json plimsoll_client version
  worker yaml-cpp)
set_target_properties(plimsoll PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Runs once and takes long to optimise.
set_source_files_properties(command.cc PROPERTIES COMPILE_OPTIONS -O0)
if(TARGET plimsoll_cuda)
  add_dependencies(plimsoll plimsoll_cuda)
endif()

install(TARGETS plimsoll)
