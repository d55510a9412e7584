#ifndef PLIMSOLL_CLI_TERMINAL_GRPC_LOG_H_
#define PLIMSOLL_CLI_TERMINAL_GRPC_LOG_H_

namespace plimsoll {

// Makes gRPC's own messages part of the debug log. It writes an error for every failed handshake,
// with which any stranger could fill a disk.
void CaptureGrpcLog();

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_TERMINAL_GRPC_LOG_H_
