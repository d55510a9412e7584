// Input: what a client sends on one HTTP connection. If it starts with a brace, only a body.
#include <sys/socket.h>

#include <string>

#include "coordinator/api/http_exchange.h"
#include "coordinator/api/openai_request.h"
#include "tests/fuzz/fuzzer.h"

namespace plimsoll {
namespace {

void ParseBody(std::string_view body) {
  for (const auto parse : {ParseChatRequest, ParseTextRequest}) {
    const absl::StatusOr<CompletionRequest> request = parse(body);
    if (Accepted(request)) Require(!request->prompts.empty(), "a request has a prompt");
  }
}

void ParseConnection(std::string pending) {
  int ends[2];
  Require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0, "sockets can be had");
  const Descriptor client(ends[1]);
  shutdown(client.get(), SHUT_WR);  // Nothing follows `pending`.
  Socket socket(Descriptor{ends[0]}, /*stop_event=*/-1, /*tls=*/nullptr);
  // Few enough that the answers fit the socket's buffer, which nobody reads.
  for (int i = 0; i < 8; ++i) {
    HttpExchange exchange(socket, pending);
    if (!exchange.ReadHead().ok()) return;
    const absl::StatusOr<std::string> body = exchange.ReadBody();
    if (!Accepted(body)) return;
    ParseBody(*body);
    if (!exchange.Respond({.body = "{}"}).ok() || !exchange.reusable()) return;
  }
}

}  // namespace

void Fuzz(std::string_view input) {
  if (input.starts_with('{')) {
    ParseBody(input);
  } else {
    ParseConnection(std::string(input));
  }
}

}  // namespace plimsoll
