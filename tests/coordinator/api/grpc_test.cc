// The Inference service through the C++ client.
#include <thread>

#include "client/client.h"
#include "coordinator/api/inference_service.h"
#include "tests/coordinator/api/fake_engine.h"
#include "tests/support/status_matchers.h"

namespace plimsoll {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

class GrpcTest : public testing::Test {
 protected:
  GrpcTest() {
    server_ = *RpcServer::Start(door_, {.listen = {"127.0.0.1", 0},
                                        .api_key = Secret("key"),
                                        .services = {InferenceService(engine_)}});
    port_ = server_->address().port;
    request_.set_text("Hello");
  }

  Client NewClient(const std::string& key = "key") const {
    return Client({.address = fmt::format("127.0.0.1:{}", port_), .api_key = key});
  }

  absl::Status Generate(const StreamOptions& options = {}) {
    return NewClient().Generate(
        request_, [this](const v1::GenerateResponse& response) { responses_.push_back(response); },
        options);
  }

  FakeEngine engine_;
  int port_ = 0;
  FrontDoor door_;
  std::unique_ptr<RpcServer> server_;
  v1::GenerateRequest request_;
  std::vector<v1::GenerateResponse> responses_;
};

TEST_F(GrpcTest, UsageComesOnlyWithTheLastResponse) {
  engine_.events = {{.choice = 1, .text = "a", .finish = FinishReason::kStopString},
                    {.choice = 0, .text = "b", .finish = FinishReason::kLength}};
  ASSERT_OK(Generate());
  ASSERT_EQ(responses_.size(), 2);
  EXPECT_EQ(responses_[0].ShortDebugString(),
            R"(choice: 1 text: "a" finish_reason: FINISH_REASON_STOP_STRING)");
  EXPECT_EQ(responses_[1].usage().ShortDebugString(),
            "prompt_tokens: 7 cached_tokens: 4 completion_tokens: 2");
}

TEST_F(GrpcTest, AZeroIsNotTakenForAnAbsentOption) {
  request_.mutable_options()->set_temperature(0);
  request_.mutable_options()->set_seed(0);
  ASSERT_OK(Generate());
  const SamplingChoices sampling = engine_.last_request().sampling;
  EXPECT_EQ(sampling.temperature, 0);
  EXPECT_EQ(sampling.seed, 0);
  EXPECT_EQ(sampling.top_p, std::nullopt);
}

TEST_F(GrpcTest, ToolsReachTheTemplateInOpenAisFormAndTheUsersOrder) {
  v1::ChatRequest request;
  request.add_messages()->set_role("user");
  v1::Tool& tool = *request.add_tools();
  tool.set_name("f");
  tool.set_parameters_json(R"({"z": 1, "a": 2})");
  ASSERT_OK(NewClient().Chat(request, [](const v1::ChatResponse&) {}));
  EXPECT_THAT(std::get<Conversation>(engine_.last_request().prompt).tools_json,
              ElementsAre(R"({"type":"function","function":{"name":"f","description":"",)"
                          R"("parameters":{"z":1,"a":2}}})"));
}

TEST_F(GrpcTest, StoppingDuringAPrefillEndsTheGeneration) {
  engine_.events = {};
  std::stop_source stop;
  const std::jthread stopper([&] {
    EXPECT_TRUE(Eventually([&] { return engine_.open_generations == 1; }));
    stop.request_stop();
  });
  EXPECT_THAT(Generate({.stop = stop.get_token()}), FailsWith(StatusCode::kCancelled, "stopped"));
  EXPECT_TRUE(Eventually([&] { return engine_.open_generations == 0; }));
}

TEST_F(GrpcTest, NoResponseFollowsAStopFromTheCallback) {
  engine_.events = {{.text = "a"}};
  engine_.then = FakeEngine::Then::kRepeat;
  std::stop_source stop;
  int calls = 0;
  const auto stop_at_once = [&](const v1::GenerateResponse&) {
    ++calls;
    stop.request_stop();
  };
  EXPECT_TRUE(absl::IsCancelled(NewClient().Generate(request_, stop_at_once, {stop.get_token()})));
  EXPECT_EQ(calls, 1);
  EXPECT_TRUE(Eventually([&] { return engine_.open_generations == 0; }));
}

TEST_F(GrpcTest, ADeadlineEndsTheGeneration) {
  engine_.events = {};
  EXPECT_TRUE(absl::IsDeadlineExceeded(Generate({.timeout = absl::Milliseconds(300)})));
  EXPECT_TRUE(Eventually([&] { return engine_.open_generations == 0; }));
}

TEST_F(GrpcTest, AFailureAfterSomeTextIsNotTakenForTheEnd) {
  engine_.events = {{.text = "a"}};
  engine_.then = FakeEngine::Then::kFail;
  EXPECT_EQ(Generate(), absl::UnavailableError("the workers are gone"));
  EXPECT_EQ(responses_.size(), 1);
}

TEST_F(GrpcTest, AWaitingCallIsReadOnlyWhenItIsWoken) {
  engine_.events = {};
  std::stop_source stop;
  const std::jthread caller([&] { Generate({.stop = stop.get_token()}).IgnoreError(); });
  EXPECT_TRUE(Eventually([&] { return engine_.reads == 1; }));
  absl::SleepFor(absl::Milliseconds(250));
  EXPECT_EQ(engine_.reads, 1);
  engine_.last_request().on_progress();
  EXPECT_TRUE(Eventually([&] { return engine_.reads == 2; }));
  stop.request_stop();
  EXPECT_TRUE(Eventually([&] { return door_.budget().claimed_bytes() == 0; }));
}

TEST_F(GrpcTest, AClientThatDoesNotReadIsDroppedWhenItsBacklogHasNoRoom) {
  engine_.events = {{.text = std::string(kMiB, 'x')}};
  engine_.then = FakeEngine::Then::kRepeat;
  engine_.backlog_bytes = kGiB;
  const absl::Status status = NewClient().Generate(request_, [&](const v1::GenerateResponse&) {
    EXPECT_TRUE(Eventually([&] { return engine_.open_generations == 0; }));
  });
  EXPECT_FALSE(status.ok());
}

TEST_F(GrpcTest, AMessageThatWouldSwellPastTheBudgetIsNotParsed) {
  for (int i = 0; i < 600'000; ++i) request_.mutable_messages()->add_messages();
  EXPECT_THAT(Generate(), FailsWith(StatusCode::kResourceExhausted, "--request-memory"));
}

TEST_F(GrpcTest, TheClientSaysWhatIsWrongWithAKeyOrAnAddress) {
  EXPECT_OK(NewClient("key\r\n").GetModel());
  EXPECT_THAT(NewClient("k\ny").GetModel(), FailsWith(StatusCode::kInvalidArgument, "ASCII"));
  EXPECT_THAT(NewClient("other").GetModel(), FailsWith(StatusCode::kUnauthenticated, "wrong"));
  server_.reset();
  EXPECT_THAT(NewClient().GetModel(),
              FailsWith(StatusCode::kUnavailable, fmt::format("answers at 127.0.0.1:{}", port_)));
}

}  // namespace
}  // namespace plimsoll
