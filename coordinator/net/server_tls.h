#ifndef PLIMSOLL_COORDINATOR_NET_SERVER_TLS_H_
#define PLIMSOLL_COORDINATOR_NET_SERVER_TLS_H_

#include <string>

#include "client/tls.h"

namespace plimsoll {

struct ServerTls {
  TlsIdentity identity;
  std::string worker_ca;  // In PEM form. Empty: workers need no certificate.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_SERVER_TLS_H_
