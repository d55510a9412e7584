#include "cli/terminal/grpc_log.h"

#include "base/log.h"
#include "grpc/support/log.h"

namespace plimsoll {

void CaptureGrpcLog() {
  gpr_set_log_function([](gpr_log_func_args* entry) { LogDebug("gRPC: {}", entry->message); });
}

}  // namespace plimsoll
