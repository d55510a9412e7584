// The HTTP front end over a bare socket, for what a well-behaved client cannot show.
#include <arpa/inet.h>
#include <sys/socket.h>

#include <list>

#include "absl/strings/str_split.h"
#include "base/descriptor.h"
#include "coordinator/api/openai_error.h"
#include "coordinator/api/openai_routes.h"
#include "coordinator/net/http/http_server.h"
#include "nlohmann/json.hpp"
#include "tests/coordinator/api/fake_engine.h"
#include "tests/support/status_matchers.h"

namespace plimsoll {
namespace {

using nlohmann::json;
using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr char kStream[] = R"({"prompt": "a", "stream": true})";
constexpr char kWhole[] = R"({"prompt": "a"})";

std::string Post(std::string_view body, std::string_view path = "/v1/completions",
                 std::string_view version = "1.0") {
  return fmt::format("POST {} HTTP/{}\r\nContent-Length: {}\r\n\r\n{}", path, version, body.size(),
                     body);
}

class Peer {
 public:
  Peer(int port, std::string_view request) {
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    const timeval patience{.tv_sec = 60};
    setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    EXPECT_EQ(connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)),
              0);
    Send(request);
  }

  void Send(std::string_view data) {
    EXPECT_EQ(send(socket_.get(), data.data(), data.size(), MSG_NOSIGNAL), data.size());
  }

  // Until the server closes, or has sent at least `enough_bytes`.
  std::string Receive(size_t enough_bytes = std::string::npos) {
    std::string received;
    char bytes[4096];
    while (received.size() < enough_bytes) {
      const ssize_t count = recv(socket_.get(), bytes, sizeof(bytes), 0);
      if (count <= 0) break;
      received.append(bytes, count);
    }
    return received;
  }

 private:
  Descriptor socket_{socket(AF_INET, SOCK_STREAM, 0)};
};

class HttpTest : public testing::Test {
 protected:
  void SetUp() override { Restart(ApiKeys(), {}); }

  void Restart(const ApiKeys& key, const WebGuard& guard) { Restart(key, guard, door_); }

  // With timeouts of its own.
  FrontDoor& Restart(const DoorTimeouts& timeouts) {
    Restart(ApiKeys(), {}, other_door_.emplace(kDefaultRequestMemory, timeouts));
    return *other_door_;
  }

  void Restart(const ApiKeys& key, const WebGuard& guard, FrontDoor& door) {
    const HttpSite site{EngineRoutes(engine_), ErrorResponse, key, guard};
    ASSERT_OK_AND_ASSIGN(server_, HttpServer::Start(door, {"127.0.0.1", 0}, site));
    port_ = server_->address().port;
  }

  std::string Ask(std::string_view request) const { return Peer(port_, request).Receive(); }
  std::string Get(std::string_view path) const {
    return Ask(fmt::format("GET {} HTTP/1.0\r\n\r\n", path));
  }
  json AskJson(std::string_view request) const {
    const std::string answer = Ask(request);
    return json::parse(answer.substr(answer.find("\r\n\r\n")));
  }
  bool OpenGenerationsReach(int count) const {
    return Eventually([&] { return engine_.open_generations == count; });
  }

  FakeEngine engine_;
  FrontDoor door_;
  std::optional<FrontDoor> other_door_;
  std::unique_ptr<HttpServer> server_;
  int port_ = 0;
};

TEST_F(HttpTest, AThousandWaitingClientsStarveNobodyAndAreNoticedLeaving) {
  engine_.events = {};
  std::list<Peer> peers;
  for (int i = 0; i < 1000; ++i) peers.emplace_back(port_, Post(i % 2 ? kStream : kWhole));
  ASSERT_TRUE(OpenGenerationsReach(1000));
  EXPECT_THAT(Get("/healthz"), StartsWith("HTTP/1.1 200"));
  ASSERT_TRUE(Eventually([&] { return engine_.reads == 1000; }));
  absl::SleepFor(absl::Milliseconds(250));
  EXPECT_EQ(engine_.reads, 1000);  // Nothing polls.
  peers.clear();
  EXPECT_TRUE(OpenGenerationsReach(0));
  EXPECT_TRUE(Eventually([&] { return door_.budget().claimed_bytes() == 0; }));
}

std::string Head(std::string_view headers, std::string_view method = "GET") {
  return fmt::format("{} /v1/models HTTP/1.0\r\n{}\r\n\r\n", method, headers);
}

std::string LargestUpload() {
  return fmt::format("POST /v1/completions HTTP/1.1\r\nContent-Length: {}\r\n\r\n",
                     kMaxRequestBytes);
}

TEST_F(HttpTest, UploadsPastTheBudgetAreRefusedUnsentWhileSmallRequestsPass) {
  std::list<Peer> uploads;
  const std::string begun = LargestUpload() + std::string(kMaxRequestBytes / 4 + 1, ' ');
  for (int i = 0; i < 8; ++i) uploads.emplace_back(port_, begun);
  ASSERT_TRUE(Eventually([&] { return door_.budget().claimed_bytes() > 8 * kMaxRequestBytes; }));
  EXPECT_THAT(Ask(LargestUpload()), AllOf(StartsWith("HTTP/1.1 429"), HasSubstr("Retry-After"),
                                          HasSubstr("--request-memory")));
  EXPECT_THAT(Ask(Post(kWhole)), StartsWith("HTTP/1.1 200"));
  uploads.clear();
  EXPECT_TRUE(Eventually([&] { return door_.budget().claimed_bytes() == 0; }));
}

TEST_F(HttpTest, ALengthThatIsOnlyStatedHoldsNoMemory) {
  std::list<Peer> uploads;
  for (int i = 0; i < 20; ++i) uploads.emplace_back(port_, LargestUpload() + "{");
  EXPECT_THAT(Ask(Post(kWhole + std::string(kMaxRequestBytes / 2, ' '))),
              StartsWith("HTTP/1.1 200"));
  EXPECT_LT(door_.budget().claimed_bytes(), 21 * 8 * kKiB);
}

TEST_F(HttpTest, AnUploadThatStallsIsRefused) {
  Restart({.upload_progress = absl::Milliseconds(20)});
  EXPECT_THAT(Ask(LargestUpload() + std::string(8 * kKiB, ' ')),
              AllOf(StartsWith("HTTP/1.1 408"), HasSubstr("less than 1 KiB")));
}

TEST_F(HttpTest, AWaitForALaneEndsAndFreesTheBody) {
  FrontDoor& door = Restart({.lane = absl::Milliseconds(20)});
  const BusyLane busy(door, Lane::kSmall);
  EXPECT_THAT(Ask(Post(kWhole)), AllOf(StartsWith("HTTP/1.1 429"), HasSubstr("behind others")));
  EXPECT_TRUE(Eventually([&] { return door.budget().claimed_bytes() == 0; }));
}

TEST_F(HttpTest, ANewGrammarKeepsNoOtherRequestOfItsSizeWaiting) {
  for (const auto& [size, lane] : {std::pair{1, Lane::kGrammar}, {20'000, Lane::kLarge}}) {
    json body = {{"prompt", std::string(size, 'a')}};
    const std::string free = Post(body.dump());
    body["response_format"] = {{"type", "json_object"}};
    engine_.put_off = 0;
    std::optional<BusyLane> compiling(std::in_place, door_, lane);
    Peer constrained(port_, Post(body.dump()));
    ASSERT_TRUE(Eventually([&] { return engine_.put_off == 1; }));
    EXPECT_THAT(Ask(free), StartsWith("HTTP/1.1 200"));
    EXPECT_EQ(engine_.last_request().constraint.kind, Constraint::kNone);
    compiling.reset();
    EXPECT_THAT(constrained.Receive(), StartsWith("HTTP/1.1 200"));
    EXPECT_EQ(std::get<std::string>(engine_.last_request().prompt).size(), size);
  }
}

// Leaves 15 MiB of the pool free, of which a running reply may take 3 MiB.
std::list<Claim> MostOfThePool(FrontDoor& door) { return AllOfThePoolBut(15 * kMiB, door); }

TEST_F(HttpTest, AReplyUnderWayWaitsForOthersToFreeMemory) {
  engine_.events.insert(engine_.events.begin(), 4, {.text = std::string(kMiB, 'x')});
  auto others = MostOfThePool(door_);
  Peer peer(port_, Post(kWhole));
  ASSERT_TRUE(Eventually([&] { return engine_.events_taken == 2; }));
  absl::SleepFor(absl::Milliseconds(50));
  EXPECT_EQ(engine_.events_taken, 2);
  others.clear();
  EXPECT_THAT(peer.Receive(), AllOf(StartsWith("HTTP/1.1 200"), HasSubstr("xHi")));
}

TEST_F(HttpTest, AReplyThatFindsNoMemoryInTimeEnds) {
  engine_.events = {{.text = "a"}};
  engine_.then = FakeEngine::Then::kRepeat;
  engine_.backlog_bytes = 4 * kMiB;
  const auto others = MostOfThePool(Restart({.memory = absl::Milliseconds(1)}));
  EXPECT_THAT(Ask(Post(kWhole)), AllOf(StartsWith("HTTP/1.1 429"), HasSubstr("--request-memory")));
}

TEST_F(HttpTest, AStreamThatKeepsUpIsChargedForItsOutputToo) {
  engine_.events = {{.text = "a"}};
  Peer peer(port_, Post(kStream));
  ASSERT_TRUE(Eventually([&] { return engine_.reads >= 2; }));
  for (const int64_t bytes : {8 * kMiB, kMiB}) {
    engine_.backlog_bytes = bytes;
    engine_.last_request().on_progress();
    EXPECT_TRUE(Eventually([&] { return door_.budget().claimed_bytes() / kMiB == bytes / kMiB; }));
  }
}

TEST_F(HttpTest, TheKeyIsCheckedBeforeTheBodyIsAwaited) {
  Restart(ApiKeys({DefaultKey("key")}), {});
  Peer peer(port_, LargestUpload());
  EXPECT_THAT(peer.Receive(), StartsWith("HTTP/1.1 401"));
  EXPECT_EQ(door_.budget().claimed_bytes(), 0);
}

TEST_F(HttpTest, AWholeReplyCannotOutgrowTheBudget) {
  engine_.events = {{.text = std::string(kMiB, 'x')}};
  engine_.then = FakeEngine::Then::kRepeat;
  EXPECT_THAT(Ask(Post(kWhole)), AllOf(StartsWith("HTTP/1.1 413"), HasSubstr("--request-memory")));
}

TEST_F(HttpTest, AClientThatDoesNotReadIsDroppedWhenItsBacklogHasNoRoom) {
  engine_.events = {{.text = std::string(8 * kMiB, 'x')}};  // More than the sockets hold.
  const auto others = MostOfThePool(door_);
  const Peer peer(port_, Post(kStream));
  ASSERT_TRUE(Eventually([&] { return engine_.events_taken > 0; }));
  EXPECT_TRUE(OpenGenerationsReach(0));
}

TEST_F(HttpTest, ForeignPagesAndNamesAreRefused) {
  for (const char* headers : {"Origin: https://page.example", "Origin: null",
                              "Host: localhost:1\r\nOrigin: http://localhost:2"}) {
    for (const char* method : {"GET", "OPTIONS"}) {
      EXPECT_THAT(Ask(Head(headers, method)),
                  AllOf(StartsWith("HTTP/1.1 403"), HasSubstr("--allow-origin"),
                        Not(HasSubstr("Access-Control"))));
    }
  }
  EXPECT_THAT(Ask(Head("Host: rebound.example:1\r\nOrigin: http://rebound.example:1")),
              AllOf(StartsWith("HTTP/1.1 403"), HasSubstr("--allow-host rebound.example")));
  EXPECT_THAT(Ask(Head("Host: localhost:1\r\nOrigin: http://localhost:1")),
              StartsWith("HTTP/1.1 200"));
}

TEST_F(HttpTest, AnAllowedPageGetsCorsOnPreflightsAndOnErrors) {
  Restart(ApiKeys({DefaultKey("key")}), {.origins = {"https://page.example"}});
  const std::string origin = "Host: service.example\r\nOrigin: https://page.example\r\n";
  const auto allows = HasSubstr("Access-Control-Allow-Origin: https://page.example\r\n");
  EXPECT_THAT(Ask(Head(origin + "Access-Control-Request-Headers: authorization,x-os", "OPTIONS")),
              AllOf(StartsWith("HTTP/1.1 204"), allows, HasSubstr("Headers: authorization,x-os")));
  EXPECT_THAT(Ask(Head(origin + "X: y")), AllOf(StartsWith("HTTP/1.1 401"), allows));
  EXPECT_THAT(Ask(Head(origin + "Authorization: Bearer key")),
              AllOf(StartsWith("HTTP/1.1 200"), allows));
}

TEST_F(HttpTest, AClientThatDoesNotReadHoldsBackOnlyItself) {
  constexpr int kEventBytes = 1024;
  engine_.events = {{.text = std::string(kEventBytes, 'x')}};
  engine_.then = FakeEngine::Then::kRepeat;
  Peer slow(port_, Post(kStream));
  int64_t taken = -1;
  ASSERT_TRUE(Eventually([&] {
    absl::SleepFor(absl::Milliseconds(200));
    return std::exchange(taken, engine_.events_taken) == engine_.events_taken && taken > 0;
  }));
  EXPECT_LT(taken * kEventBytes, 4 << 20);  // What the two sockets hold.
  EXPECT_GE(Peer(port_, Post(kStream)).Receive(8 << 20).size(), 8 << 20);
  EXPECT_GE(slow.Receive(8 << 20).size(), 8 << 20);
}

TEST_F(HttpTest, StoppingEndsEveryKindOfOpenConnection) {
  engine_.events = {};
  Peer idle(port_, "");
  Peer streaming(port_, Post(kStream));
  Peer waiting(port_, Post(kWhole));
  ASSERT_TRUE(OpenGenerationsReach(2));
  server_.reset();
  EXPECT_EQ(engine_.open_generations, 0);
  EXPECT_EQ(idle.Receive(), "");
  EXPECT_THAT(streaming.Receive(), AllOf(HasSubstr(R"(data: {"error")"), HasSubstr("stopping")));
  EXPECT_THAT(waiting.Receive(), AllOf(StartsWith("HTTP/1.1 503"), HasSubstr("Retry-After")));
}

TEST_F(HttpTest, APortInUseIsRefused) {
  EXPECT_THAT(HttpServer::Start(door_, {"127.0.0.1", port_}, {}),
              FailsWith(absl::StatusCode::kUnavailable, "already in use"));
}

TEST_F(HttpTest, AFailedStreamDoesNotLookFinished) {
  engine_.events = {{.text = "a"}};
  engine_.then = FakeEngine::Then::kFail;
  EXPECT_THAT(Ask(Post(kStream)),
              AllOf(HasSubstr(R"(data: {"error":{"message":"the workers are gone")"),
                    EndsWith("}\n\n"), Not(HasSubstr("[DONE]"))));
  EXPECT_THAT(Ask(Post(kWhole)), StartsWith("HTTP/1.1 503"));
}

TEST_F(HttpTest, WhileLoadingItIsAliveButNotReady) {
  engine_.refusal = absl::UnavailableError("loading");
  EXPECT_THAT(Get("/healthz?probe=1"), StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(Get("/health"), AllOf(StartsWith("HTTP/1.1 503"), HasSubstr("loading")));
  EXPECT_THAT(Get("/readyz"), AllOf(StartsWith("HTTP/1.1 503"), EndsWith("loading\n")));
  EXPECT_THAT(Ask(Post(kStream)), StartsWith("HTTP/1.1 503"));
}

TEST_F(HttpTest, OneConnectionCarriesPipelinedAndChunkedRequests) {
  const std::string answer = Ask(
      Post(kStream, "/v1/completions", "1.1") + "HEAD /healthz HTTP/1.1\r\n\r\n" +
      "POST /v1/completions/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
      "a\r\n{\"prompt\":\r\n4\r\n\"b\"}\r\n0\r\n\r\n");
  const std::vector<std::string> answers = absl::StrSplit(answer, "HTTP/1.1 200 OK");
  EXPECT_THAT(answers, testing::ElementsAre("", EndsWith("data: [DONE]\n\n\r\n0\r\n\r\n"),
                                            EndsWith("Content-Length: 3\r\n\r\n"),
                                            HasSubstr(R"("text":"Hi")")));
  EXPECT_EQ(std::get<std::string>(engine_.last_request().prompt), "b");
}

TEST_F(HttpTest, AClientThatExpectsToBeAskedForItsBodyIs) {
  Peer peer(port_,
            "POST /v1/completions HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 15\r\n\r\n");
  EXPECT_EQ(peer.Receive(1), "HTTP/1.1 100 Continue\r\n\r\n");
  peer.Send(kWhole);
  EXPECT_THAT(peer.Receive(1), StartsWith("HTTP/1.1 200"));
}

TEST_F(HttpTest, WhatIsOverALimitIsRefusedWithTheLimit) {
  const std::string huge(kMaxRequestBytes + 1, ' ');
  const std::string chunked = "POST /v1/completions HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
  std::string headers = "GET /healthz HTTP/1.1\r\n", keys = "{", values = R"({"x": [0)";
  for (int i = 0; i < 9999; ++i) headers += fmt::format("X-{}: y\r\n", i);
  for (int i = 0; i < 4097; ++i) keys += fmt::format(R"("{}": 0,)", i);
  for (int i = 0; i < 2'000'000; ++i) values += ",0";
  const std::tuple<std::string, const char*, const char*> cases[] = {
      {Post(huge), "413", "16777216 bytes"},
      {chunked + fmt::format("{:x}\r\n", huge.size()) + huge, "413", "16777216 bytes"},
      {chunked + "1;" + std::string(100'000, 'x'), "413", "32768 bytes"},
      {headers + "\r\n", "413", "32768 bytes"},
      {Post(R"({"x": )" + std::string(100'000, '[')), "400", "64 levels"},
      {Post(keys), "400", "4096 keys"},
      {Post(values + "]}"), "400", "2000000 values"},
      {"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "400", "HTTP/1.1"},
  };
  for (const auto& [request, status, limit] : cases) {
    EXPECT_THAT(Ask(request),
                AllOf(StartsWith(std::string("HTTP/1.1 ") + status), HasSubstr(limit)));
  }
}

TEST_F(HttpTest, UnknownPathsMethodsAndModelsAreToldApart) {
  EXPECT_THAT(Get("/chat/\xff"), AllOf(StartsWith("HTTP/1.1 404"), HasSubstr("/v1/models")));
  EXPECT_THAT(Get("/v1/completions"), AllOf(StartsWith("HTTP/1.1 405"), HasSubstr("Allow: POST")));
  EXPECT_THAT(Get("/v1/models/org%2Ffake%201B"), StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(Get("/v1/models/other%"), AllOf(StartsWith("HTTP/1.1 404"), HasSubstr("fake 1B")));
}

TEST_F(HttpTest, EverySamplingFieldReachesTheEngine) {
  Ask(Post(R"({"prompt": [0], "temperature": 0.5, "top_p": 0.25, "top_k": 40.0, "min_p": 0.125,
      "repetition_penalty": 2, "presence_penalty": -1, "frequency_penalty": 1, "seed": -2,
      "logit_bias": {"3": -100}, "stop": ["", "x"], "ignore_eos": true, "max_tokens": null})"));
  const Request request = engine_.last_request();
  const SamplingChoices& s = request.sampling;
  EXPECT_EQ(std::tie(s.temperature, s.top_p, s.top_k, s.min_p, s.repetition_penalty),
            std::tuple(0.5f, 0.25f, 40, 0.125f, 2.f));
  EXPECT_EQ(std::tie(s.presence_penalty, s.frequency_penalty, s.seed),
            std::tuple(-1.f, 1.f, UINT64_MAX - 1));
  EXPECT_THAT(request.logit_bias, testing::ElementsAre(testing::Pair(3, -100)));
  EXPECT_THAT(request.stop, testing::ElementsAre("x"));
  EXPECT_TRUE(request.ignore_eos);
  EXPECT_EQ(request.max_tokens, std::nullopt);
}

TEST_F(HttpTest, PartsOfCharactersAndImpossibleTokensAreStillJson) {
  const Token part{1, "\xE2\x80", -1, {{2, "b", -std::numeric_limits<float>::infinity()}}};
  engine_.events = {{.tokens = {part}, .finish = FinishReason::kLength}};
  const json reply = AskJson(Post(R"({"messages": [{"role": "user", "content": ""}],
                                      "logprobs": true})",
                                  "/v1/chat/completions"));
  EXPECT_EQ(reply["choices"][0]["logprobs"]["content"], json::parse(R"([
      {"token": "bytes:\\xe2\\x80", "logprob": -1, "bytes": [226, 128],
       "top_logprobs": [{"token": "b", "logprob": -9999, "bytes": [98]}]}])"));
}

TEST_F(HttpTest, WithoutParallelToolCallsOnlyTheFirstIsGiven) {
  engine_.events = {{.tool_calls = {{"1", "f"}}},
                    {.tool_calls = {{"2", "g"}}, .finish = FinishReason::kToolCalls}};
  for (const bool parallel : {true, false}) {
    const json body = {{"messages", {{{"role", "user"}, {"content", ""}}}},
                       {"parallel_tool_calls", parallel}};
    json calls =
        AskJson(Post(body.dump(), "/v1/chat/completions"))["choices"][0]["message"]["tool_calls"];
    EXPECT_EQ(calls.size(), parallel ? 2 : 1);
    EXPECT_EQ(calls[0]["function"], json::parse(R"({"name": "f", "arguments": "{}"})"));
  }
}

constexpr const char* kAgentPaths[] = {"/v1/responses", "/v1/messages"};

// A body that both of those take.
std::string AgentPost(std::string_view path, bool stream) {
  json body = {{"stream", stream}, {"thinking", {{"type", "enabled"}}}};
  body[path == "/v1/responses" ? "input" : "messages"] = {{{"role", "user"}, {"content", "a"}}};
  return Post(body.dump(), path);
}

TEST_F(HttpTest, AnAgentsStreamFailsInItsOwnWay) {
  engine_.events = {{.text = "a"}};
  engine_.then = FakeEngine::Then::kFail;
  EXPECT_THAT(Ask(AgentPost("/v1/responses", true)),
              AllOf(HasSubstr("event: response.failed\n"), HasSubstr("the workers are gone"),
                    Not(HasSubstr("response.completed"))));
  const auto anthropics =
      HasSubstr("event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"");
  EXPECT_THAT(Ask(AgentPost("/v1/messages", true)),
              AllOf(anthropics, Not(HasSubstr("message_stop"))));

  engine_.then = FakeEngine::Then::kStall;
  ASSERT_TRUE(OpenGenerationsReach(0));
  Peer peer(port_, AgentPost("/v1/messages", true));
  peer.Receive(1);
  server_.reset();
  EXPECT_THAT(peer.Receive(), anthropics);
}

TEST_F(HttpTest, AnAgentsReplyCannotOutgrowTheBudget) {
  engine_.events = {{.text = std::string(4 * kKiB, 'x')}};
  engine_.then = FakeEngine::Then::kRepeat;
  for (const char* path : kAgentPaths) {
    for (const bool stream : {false, true}) {
      EXPECT_NE(Ask(AgentPost(path, stream)).find("--request-memory"), std::string::npos) << path;
      EXPECT_TRUE(Eventually([&] { return door_.budget().claimed_bytes() == 0; }));
    }
  }
}

TEST_F(HttpTest, ReasoningDoesNotInterruptAStreamedCall) {
  engine_.events = {{.call_pieces = {{"1", "f", "{"}}},
                    {.reasoning = "Hm"},
                    {.call_pieces = {{"", "", "}", true}}, .finish = FinishReason::kToolCalls}};
  const std::string events = Ask(AgentPost("/v1/messages", true));
  EXPECT_THAT(events,
              HasSubstr(R"("index":0,"delta":{"type":"input_json_delta","partial_json":"}")"));
  EXPECT_THAT(events, HasSubstr(R"("index":1,"delta":{"type":"thinking_delta","thinking":"Hm")"));
}

TEST_F(HttpTest, EveryRouteWithABodyIsGuarded) {
  Restart(ApiKeys({DefaultKey("key")}), {});
  for (const HttpRoute& route : EngineRoutes(engine_)) {
    if (route.method != "POST") continue;
    const auto ask = [&](std::string_view headers) {
      return Ask(fmt::format("POST {} HTTP/1.0\r\n{}\r\nContent-Length: 2\r\n\r\n[]", route.path,
                             headers));
    };
    const bool is_anthropics = route.path.starts_with("/v1/messages");
    EXPECT_THAT(ask("x-api-key: kex"),
                AllOf(StartsWith("HTTP/1.1 401"),
                      HasSubstr(is_anthropics ? "authentication_error" : "invalid_api_key")));
    EXPECT_THAT(ask("X-Api-Key: a\r\nX-Api-Key: key"), StartsWith("HTTP/1.1 401"));
    EXPECT_THAT(ask("X-Api-Key: key\r\nOrigin: https://page.example"), StartsWith("HTTP/1.1 403"));
    EXPECT_THAT(ask("X-Api-Key: key"), StartsWith("HTTP/1.1 400"));
  }
}

}  // namespace
}  // namespace plimsoll
