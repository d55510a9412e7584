find_package(gRPC REQUIRED)

plimsoll_test(api_test
  SOURCES grpc_test.cc http_test.cc limits_test.cc
  LIBRARIES coordinator_api gRPC::grpc++ nlohmann_json::nlohmann_json plimsoll_client text)
