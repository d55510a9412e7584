#include "cli/terminal/grpc_log.h"

#include "base/log.h"
#include "google/protobuf/stubs/logging.h"
#include "grpc/support/log.h"

namespace plimsoll {

void CaptureGrpcLog() {
  gpr_set_log_function([](gpr_log_func_args* entry) { LogDebug("gRPC: {}", entry->message); });
  // Such as of a client's string that is not UTF-8, for which the client gets an error.
  google::protobuf::SetLogHandler([](google::protobuf::LogLevel level, const char* /*file*/,
                                     int /*line*/, const std::string& message) {
    const bool is_fatal = level == google::protobuf::LOGLEVEL_FATAL;
    WriteLog(is_fatal ? LogLevel::kError : LogLevel::kDebug, "protobuf: " + message);
  });
}

}  // namespace plimsoll
