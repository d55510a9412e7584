// The Inference service through the C++ client.
#include <unistd.h>

#include <thread>

#include "client/client.h"
#include "coordinator/api/inference_service.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub.h"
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
                                        .keys = ApiKeys({DefaultKey("key")}),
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
  const auto others = AllOfThePoolBut(12 * kMiB + kMiB / 2, door_);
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

// Calls that the C++ client cannot make, to a method that ignores its message.
class RawRpcTest : public testing::Test {
 protected:
  static constexpr char kPath[] = "/test.Raw/Call";

  static RpcMethod Method(std::optional<Lane> lane = std::nullopt) {
    const auto respond = [](const CallInput& input) { return WholeReply({}, input.budget); };
    return {kPath, {.respond = respond, .lane = lane}};
  }

  void Serve(const RpcMethod& method, const DoorTimeouts& timeouts = {}, const ApiKeys& keys = {}) {
    door_.emplace(kDefaultRequestMemory, timeouts);
    server_ = *RpcServer::Start(
        *door_, {.listen = {"127.0.0.1", 0}, .keys = keys, .services = {{{method}}}});
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    stub_.emplace(grpc::CreateCustomChannel(server_->address().ToString(),
                                            grpc::InsecureChannelCredentials(), arguments));
  }

  grpc::StatusCode CallWithGzip(const std::string& message, const std::string& key = "") {
    grpc::ClientContext context;
    if (!key.empty()) context.AddMetadata("authorization", "Bearer " + key);
    context.set_compression_algorithm(GRPC_COMPRESS_GZIP);
    const grpc::Slice slice(message);
    const grpc::ByteBuffer request(&slice, 1);
    grpc::ByteBuffer response;
    std::promise<grpc::StatusCode> code;
    stub_->UnaryCall(&context, kPath, {}, &request, &response,
                     [&](const grpc::Status& status) { code.set_value(status.error_code()); });
    return code.get_future().get();
  }

  std::optional<FrontDoor> door_;
  std::unique_ptr<RpcServer> server_;
  std::optional<grpc::GenericStub> stub_;
};

TEST_F(RawRpcTest, AnAdministratorsMethodTakesOnlyTheirKey) {
  RpcMethod method = Method();
  method.needs_admin = true;
  Serve(method, {},
        ApiKeys({DefaultKey("shared"), {"ops", {KeyDigest("own")}, {.is_admin = true}}}));
  EXPECT_EQ(CallWithGzip("", "own"), grpc::StatusCode::OK);
  EXPECT_EQ(CallWithGzip("", "shared"), grpc::StatusCode::PERMISSION_DENIED);
  EXPECT_EQ(CallWithGzip(""), grpc::StatusCode::UNAUTHENTICATED);
}

TEST_F(RawRpcTest, WithoutKeysTheServersOwnUserIsItsAdministrator) {
  RpcMethod method = Method();
  method.needs_admin = true;
  Serve(method);
  EXPECT_EQ(CallWithGzip(""), grpc::StatusCode::OK);
}

// A connection belongs to the user who opened it, so this one stays that of `nobody` when the
// process is root again.
TEST_F(RawRpcTest, WithoutKeysAnotherUserIsNoAdministrator) {
  constexpr uid_t kNobody = 65534;
  RpcMethod method = Method();
  method.needs_admin = true;
  Serve(method);
  if (geteuid() != 0 || seteuid(kNobody) != 0) {
    GTEST_SKIP() << "another user, like a namespace, needs root";
  }
  EXPECT_EQ(CallWithGzip(""), grpc::StatusCode::OK);
  ASSERT_EQ(seteuid(0), 0);
  EXPECT_EQ(CallWithGzip(""), grpc::StatusCode::PERMISSION_DENIED);
}

TEST_F(RawRpcTest, ACompressedMessageWaitsOnlyBehindThoseOfItsRealSize) {
  Serve(Method(), {.lane = absl::Seconds(30)});
  std::string ordinary;
  for (int i = 0; i < 2000; ++i) ordinary += fmt::format("word {} ", i * i);
  std::future<grpc::StatusCode> huge;
  {
    const BusyLane busy(*door_, Lane::kLarge);
    huge = std::async(std::launch::async, [&] { return CallWithGzip(std::string(kMiB, 'a')); });
    EXPECT_EQ(CallWithGzip(ordinary), grpc::OK);
    EXPECT_EQ(huge.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
  }
  EXPECT_EQ(huge.get(), grpc::OK);
}

TEST_F(RawRpcTest, ASecondCallOfAMethodThatTakesLongIsRefusedAtOnce) {
  Serve(OneAtATime(Method(Lane::kExamination), absl::UnavailableError("busy")));
  std::optional<BusyLane> busy(std::in_place, *door_, Lane::kExamination);
  const auto call = [&] {
    const grpc::StatusCode code = CallWithGzip("a");
    if (code == grpc::UNAVAILABLE) busy.reset();
    return code;
  };
  std::future<grpc::StatusCode> other = std::async(std::launch::async, call);
  const grpc::StatusCode own = call();
  EXPECT_THAT((std::vector{own, other.get()}),
              testing::UnorderedElementsAre(grpc::OK, grpc::UNAVAILABLE));
  EXPECT_EQ(call(), grpc::OK);
}

TEST_F(RawRpcTest, ACallThatSendsNoMessageIsRefused) {
  Serve(Method(), {.upload_progress = absl::Milliseconds(20)});
  struct Silent : grpc::ClientBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer> {
    void OnDone(const grpc::Status& status) override { code.set_value(status.error_code()); }
    std::promise<grpc::StatusCode> code;
  } call;
  grpc::ClientContext context;
  stub_->PrepareBidiStreamingCall(&context, kPath, {}, &call);
  call.StartCall();
  EXPECT_EQ(call.code.get_future().get(), grpc::DEADLINE_EXCEEDED);
}

}  // namespace
}  // namespace plimsoll
