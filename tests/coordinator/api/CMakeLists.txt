find_package(gRPC REQUIRED)

# The linker keeps the first copy of a template. ThreadSanitizer must get front_door's weak_ptr, whose
# atomics it can see, and not that of a library which is not instrumented.
plimsoll_test(api_test
  SOURCES grpc_test.cc http_test.cc limits_test.cc
  LIBRARIES front_door coordinator_api gRPC::grpc++ nlohmann_json::nlohmann_json plimsoll_client
            text)
