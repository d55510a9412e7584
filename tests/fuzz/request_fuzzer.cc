// Input: what a client sends on one connection to the HTTP server. If it starts with a brace, only
// a body, which goes to every route; if with a zero byte, a gRPC message follows.
#include <sys/socket.h>

#include <string>

#include "base/descriptor.h"
#include "coordinator/api/inference_proto.h"
#include "coordinator/api/json_input.h"
#include "coordinator/api/openai_error.h"
#include "coordinator/api/openai_routes.h"
#include "coordinator/net/http/http_server.h"
#include "coordinator/net/rpc/rpc_method.h"
#include "nlohmann/json.hpp"
#include "tests/coordinator/api/fake_engine.h"
#include "tests/fuzz/fuzzer.h"

namespace plimsoll {
namespace {

// Refuses a count of choices as the real one does, since the replies rely on that.
class FuzzedEngine final : public FakeEngine {
 public:
  FuzzedEngine() {
    const Token token{0, "a", -1, {{1, "\xE2", -2}}};
    events = {
        {.prompt_tokens = {token}},
        {.tokens = {token},
         .text = "a\"",
         .reasoning = "b",
         .call_pieces = {{"1", "f", R"({"input": "\n)"}}},
        {.tool_calls = {{"1", "f", R"({"input": "\n"})"}}, .call_pieces = {{"", "", "\"}", true}}},
        {.tokens = {token}, .finish = FinishReason::kLength}};
  }

  absl::StatusOr<std::unique_ptr<Generation>> Generate(const Request& request) override {
    if (request.n < 1 || request.n > kMaxChoices) return FieldError("n", "is out of range");
    return FakeEngine::Generate(request);
  }

  absl::StatusOr<std::unique_ptr<Generation>> Embed(const EmbedRequest& request) override {
    if (request.inputs.empty()) return FieldError("input", "is empty");
    return std::make_unique<Vectors>(static_cast<int>(request.inputs.size()));
  }

 private:
  struct Vectors final : Generation {
    explicit Vectors(int inputs) : left(inputs) {}
    absl::StatusOr<std::optional<Event>> Next(absl::Duration) override {
      return Event{.choice = --left, .values = {0.5f}};
    }
    bool done() const override { return left == 0; }
    Usage usage() const override { return {}; }
    int64_t backlog_bytes() const override { return 0; }

    int left;
  };
};

struct Fixture {
  FuzzedEngine engine;
  FrontDoor door{kLeastRequestMemory};
  const std::unique_ptr<HttpServer> server = *HttpServer::Start(
      door, {"127.0.0.1", 0},
      {EngineRoutes(engine), ErrorResponse, ApiKeys(), {.origins = {"http://page"}}});
};

// Replies are partly put together as text. A line that has not all come is passed over.
void RequireEventsAreJson(std::string_view answers) {
  constexpr std::string_view kData = "\ndata: {";
  for (size_t at = 0; (at = answers.find(kData, at)) != std::string::npos;) {
    at += kData.size() - 1;
    const size_t end = answers.find('\n', at);
    Require(end == std::string::npos || Json::accept(answers.substr(at, end - at)),
            "an event is JSON");
  }
}

// Sends the input in two pieces, and leaves once the server has had its turns and says no more.
void Converse(Fixture& fixture, std::string_view input) {
  std::string answers;
  {
    int ends[2];
    Require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0, "sockets can be had");
    const Descriptor client(ends[1]);
    fixture.server->Serve(ends[0]);
    const size_t piece_bytes = input.size() / 2 + 1;
    for (int quiet_turns = 0; quiet_turns < 2; ++quiet_turns) {
      const ssize_t sent =
          send(client.get(), input.data(), std::min(piece_bytes, input.size()), MSG_NOSIGNAL);
      input.remove_prefix(std::max<ssize_t>(sent, 0));
      fixture.door.Flush();
      char bytes[1 << 16];
      const ssize_t received = recv(client.get(), bytes, sizeof(bytes), 0);
      answers.append(bytes, std::max<ssize_t>(received, 0));
      if (sent > 0 || received > 0) quiet_turns = -1;
    }
  }
  Require(answers.empty() || answers.starts_with("HTTP/1.1 "), "an answer is HTTP");
  RequireEventsAreJson(answers);
  Require(!answers.starts_with("HTTP/1.1 500"), "bad input is not an internal error");
  // If a request leaks its memory, this never ends, which the limit on an input's time reports.
  while (fixture.door.budget().claimed_bytes() > 0) fixture.door.Flush();
}

template <typename Proto>
void ReadMessage(std::string message, MemoryBudget& budget) {
  CallInput call{.body = std::move(message), .budget = budget};
  Proto proto;
  const absl::Status parsed = ParseMessage(call, proto);
  Accepted(parsed.ok() ? FromProto(proto) : parsed);
}

}  // namespace

void Fuzz(std::string_view input) {
  static Fixture fixture;
  if (input.starts_with('\0')) {
    input.remove_prefix(1);
    const auto message = IsCompressed(input) ? Inflate(input, kMiB) : std::string(input);
    if (!Accepted(message)) return;
    ReadMessage<v1::GenerateRequest>(*message, fixture.door.budget());
    ReadMessage<v1::ChatRequest>(*message, fixture.door.budget());
    ReadMessage<v1::EmbedRequest>(*message, fixture.door.budget());
    ReadMessage<v1::RerankRequest>(*message, fixture.door.budget());
  } else if (input.starts_with('{')) {
    const auto post = [input](std::string_view path) {
      return fmt::format("POST {} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{}", path, input.size(),
                         input);
    };
    for (const HttpRoute& route : EngineRoutes(fixture.engine)) {
      if (route.method == "POST") Converse(fixture, post(route.path));
    }
  } else {
    Converse(fixture, input);
  }
}

}  // namespace plimsoll
