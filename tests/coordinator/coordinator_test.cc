#include "coordinator/core/coordinator.h"

#include <cmath>
#include <set>
#include <thread>

#include "base/log.h"
#include "coordinator/core/router.h"
#include "coordinator/generation/job_builder.h"
#include "coordinator/net/secret.h"
#include "tests/coordinator/fake_clients.h"
#include "tests/support/status_matchers.h"
#include "text/tokenizer/vocabulary.h"

namespace plimsoll {
namespace {

using ::absl::StatusCode;
using ::testing::HasSubstr;

const bool kQuiet = (SetLogLevel(LogLevel::kError), true);

TEST(DeploymentTest, WaitsForEveryDeviceBeforeTheFirstPlan) {
  FakeCluster cluster(Pipeline());
  cluster.Join();
  cluster.Pass(absl::Seconds(30));
  EXPECT_THAT(cluster.coordinator.replica().Submit({kPrompt}),
              FailsWith(StatusCode::kUnavailable, "1 of 2"));
  Start(cluster, 1);
}

TEST(DeploymentTest, WhatDoesNotFitIsNeverLoaded) {
  FakeCluster cluster({});
  const FakeWorker& worker = cluster.Join(kMiB);
  cluster.Work();
  EXPECT_THAT(cluster.coordinator.fatal(),
              FailsWith(StatusCode::kResourceExhausted, "does not fit"));
  EXPECT_FALSE(worker.load);
}

TEST(DeploymentTest, OpenRosterWaitsUntilTheModelFits) {
  FakeCluster cluster({.roster_is_complete = false});
  cluster.Join(kMiB);
  cluster.Pass(absl::Seconds(30));
  EXPECT_OK(cluster.coordinator.fatal());
  EXPECT_THAT(cluster.coordinator.Readiness(), FailsWith(StatusCode::kUnavailable, "does not fit"));
  Start(cluster, 1);
}

TEST(DeploymentTest, RefusesAnotherBuild) {
  FakeCluster cluster({});
  FakeWorker& worker = cluster.NewWorker();
  worker.hello.set_build("0.0.1");
  EXPECT_THAT(worker.Join(), FailsWith(StatusCode::kAborted, "build 0.0.1"));
}

TEST(DeploymentTest, RefusesAWorkerOfTheOtherAddressFamily) {
  FakeCluster cluster({});
  const auto join_at = [&](const char* address) {
    FakeWorker& worker = cluster.NewWorker();
    worker.hello.set_address(address);
    return worker.Join();
  };
  EXPECT_OK(join_at("::1"));
  EXPECT_OK(join_at("192.0.2.2"));
  EXPECT_THAT(join_at("2001:db8::2"), FailsWith(StatusCode::kFailedPrecondition, "IPv4 and IPv6"));
}

TEST(DeploymentTest, WorkersOfOneHostMeetOnOneLoopback) {
  FakeCluster cluster(Pipeline());
  FakeWorker& first = cluster.NewWorker();
  first.hello.set_address("::1");
  ASSERT_OK(first.Join());
  Start(cluster, 1);
  EXPECT_EQ(first.connect->address(), cluster.workers[1].connect->address());
}

TEST(DeploymentTest, WorkersOnOneDeviceShareItsMemory) {
  FakeCluster cluster(Pipeline());
  for (int i = 0; i < 2; ++i) {
    FakeWorker& worker = cluster.NewWorker(kGiB);
    worker.hello.set_memory_id("the same");
    ASSERT_OK(worker.Join());
  }
  EXPECT_EQ(cluster.coordinator.Describe().workers(0).device().free_bytes(), kGiB / 2);
}

TEST(DeploymentTest, LocalWorkerListensWhereRemoteOnesCanReachIt) {
  FakeCluster cluster(Pipeline());
  const FakeWorker& local = cluster.Join();
  FakeWorker& remote = cluster.NewWorker();
  remote.hello.set_address("192.0.2.2");
  remote.hello.set_coordinator_address("192.0.2.1");
  ASSERT_OK(remote.Join());
  cluster.Work();
  EXPECT_EQ(local.connect->address(), "192.0.2.1");
  EXPECT_EQ(remote.connect->address(), "192.0.2.2");
}

TEST(DeploymentTest, PlansAgainWithWhatNcclReallyTook) {
  FakeCluster cluster(Pipeline());
  for (int i = 0; i < 2; ++i) {
    FakeWorker& worker = cluster.NewWorker(4 * kGiB);
    worker.hello.mutable_device()->set_name("NVIDIA GeForce RTX 3090");
    worker.hello.mutable_device()->set_compute_capability(86);
    worker.link_bytes = 4 * kGiB;
    ASSERT_OK(worker.Join());
  }
  cluster.Work();
  EXPECT_THAT(cluster.coordinator.fatal(),
              FailsWith(StatusCode::kResourceExhausted, "does not fit"));
  EXPECT_TRUE(cluster.workers[0].connect);
  EXPECT_FALSE(cluster.workers[0].load);
}

TEST(DeploymentTest, LinksHaveCarriedAWholeStepBeforeTheLoad) {
  std::set<int> step_lengths;
  for (int64_t free_bytes = 300 * kMiB; free_bytes < 600 * kMiB; free_bytes += 4 * kMiB) {
    CoordinatorOptions options = Pipeline();
    options.plan.stage_widths = {2};
    FakeCluster cluster(options);
    for (int i = 0; i < 2; ++i) {
      FakeWorker& worker = cluster.NewWorker(free_bytes);
      worker.hello.mutable_device()->set_name("NVIDIA GeForce RTX 3090");
      worker.hello.mutable_device()->set_compute_capability(86);
      worker.link_bytes = kMiB;  // Far under the estimate, which leaves room for longer steps.
      ASSERT_OK(worker.Join());
    }
    cluster.Work();
    const FakeWorker& worker = cluster.workers[0];
    if (!worker.load) continue;
    const int tokens = worker.load->limits().step_tokens();
    step_lengths.insert(tokens);
    EXPECT_GE(worker.connect->message_bytes(), sizeof(float) * tokens * cluster.model.spec.hidden)
        << free_bytes;
  }
  EXPECT_THAT(step_lengths, ::testing::Contains(1024));
}

TEST(DeploymentTest, WorkerThatCannotLoadIsSetAsideAndTriedAgain) {
  FakeCluster cluster({.roster_is_complete = false});
  FakeWorker& worker = cluster.Join();
  worker.load_error = NotFound("no such file");
  cluster.Pass(absl::Seconds(1));
  EXPECT_EQ(cluster.coordinator.Describe().workers(0).error(), "no such file");
  worker.load_error = absl::OkStatus();
  cluster.Pass(absl::Seconds(10));
  EXPECT_OK(cluster.coordinator.Readiness());
}

TEST(DeploymentTest, FirstLoadThatKeepsKillingItsWorkerIsGivenUp) {
  FakeCluster cluster({});
  for (int attempt = 0; attempt < 3; ++attempt) {
    FakeWorker& worker = cluster.Join();
    while (!worker.connect) ASSERT_TRUE(worker.Work());
    worker.Kill();
  }
  EXPECT_THAT(cluster.coordinator.fatal(), FailsWith(StatusCode::kAborted, "while loading"));
}

TEST(DeploymentTest, CpuForSpillDoesNotCountTowardsTheFirstPlan) {
  FakeCluster cluster({.wait_for = 2});
  cluster.Join();
  FakeWorker& spill = cluster.NewWorker();
  spill.hello.mutable_device()->set_id(kSpillCpuId);
  ASSERT_OK(spill.Join());
  cluster.Work();
  EXPECT_THAT(cluster.coordinator.Readiness(), FailsWith(StatusCode::kUnavailable, "1 of 2"));
}

TEST(DeploymentTest, FirstPlanThatDoesNotFitWaitsForAnotherHostsSpill) {
  FakeCluster cluster({.plan = {.spill = true}, .spill_may_follow = true});
  cluster.Join(kMiB);
  cluster.Pass(absl::Seconds(1));
  EXPECT_OK(cluster.coordinator.fatal());
  FakeWorker& spill = cluster.NewWorker();
  spill.hello.mutable_device()->set_id(kSpillCpuId);
  ASSERT_OK(spill.Join());
  cluster.Work();
  EXPECT_OK(cluster.coordinator.Readiness());
}

TEST(DispatcherTest, SlowReaderHoldsBackOnlyItself) {
  FakeCluster cluster({});
  Start(cluster, 1);
  Reader slow(cluster, 1000);
  Reader quick(cluster, 1000, {9});
  for (int i = 0; i < 5; ++i) {
    cluster.Work();
    ASSERT_OK(quick.Read());
  }
  EXPECT_EQ(quick.tokens, PageOracle::Continue({9}, 1000));
  ASSERT_OK(slow.Read());
  EXPECT_LE(slow.tokens.size(), Dispatcher::kMailboxTokens + 2);
}

TEST(DispatcherTest, QueueIsBounded) {
  FakeCluster cluster({.max_queue = 2});
  Start(cluster, 1);
  absl::Status last;
  for (int i = 0; i < 6; ++i)
    last = cluster.coordinator.replica().Submit({.prompt = kPrompt, .max_tokens = 9}).status();
  EXPECT_THAT(last, FailsWith(StatusCode::kResourceExhausted, "--max-queue"));
  cluster.Work();
  EXPECT_OK(cluster.coordinator.replica().Submit({.prompt = kPrompt, .max_tokens = 9}));
}

TEST(DispatcherTest, OnlyARequestThatHasNotStartedTimesOutInTheQueue) {
  FakeCluster cluster({.plan = {.context = 1024}, .queue_timeout = absl::Seconds(30)});
  Start(cluster, 1);
  cluster.workers[0].is_slow = true;
  Reader started(cluster, 20);
  Reader queued(cluster, 20, {9});
  cluster.Pass(absl::Seconds(29));
  EXPECT_OK(queued.Read());
  cluster.Pass(absl::Seconds(2));
  EXPECT_THAT(queued.Read(), FailsWith(StatusCode::kResourceExhausted, "--queue-timeout"));
  EXPECT_OK(started.Read());

  cluster.workers[0].Kill();
  Reader during_recovery(cluster, 20);
  cluster.Pass(absl::Minutes(2));
  cluster.Join();
  cluster.Pass(absl::Seconds(1));
  EXPECT_OK(during_recovery.Read());
  EXPECT_EQ(during_recovery.tokens, PageOracle::Continue(kPrompt, 20));
}

TEST(DispatcherTest, LogitsThatAreNotFiniteFailTheRequest) {
  FakeCluster cluster({});
  Start(cluster, 1);
  cluster.workers[0].samples_nan = true;
  Reader reader(cluster, 20);
  cluster.Work();
  EXPECT_THAT(reader.Read(), FailsWith(StatusCode::kInternal, "not finite"));
  EXPECT_EQ(cluster.coordinator.Describe().activity().used_kv_pages(), 0);
}

// Token n is spelled "[n]".
TextModel BracketText() {
  Vocabulary vocabulary;
  for (int id = 0; id < PageOracle::kVocab; ++id) {
    vocabulary.tokens.push_back({fmt::format("[{}]", id), TokenKind::kAdded});
  }
  return {.tokenizer = Tokenizer::Create(std::move(vocabulary)).value()};
}

std::string Spelled(const std::vector<int32_t>& tokens) {
  std::string text;
  for (const int32_t token : tokens) text += fmt::format("[{}]", token);
  return text;
}

class EngineTest : public testing::Test {
 protected:
  void SetUp() override {
    Start(cluster_, 1);
    worker_ = std::jthread([this](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        cluster_.Pass(absl::Milliseconds(1));
        std::this_thread::yield();
      }
    });
  }

  // All of a request's events as one.
  absl::StatusOr<Event> Answer(const Request& request) {
    ASSIGN_OR_RETURN(const std::unique_ptr<Generation> generation, engine_->Generate(request));
    Event whole;
    while (!generation->done()) {
      ASSIGN_OR_RETURN(const std::optional<Event> event, generation->Next(absl::Seconds(1)));
      if (!event) continue;
      whole.text += event->text;
      whole.finish = event->finish;
    }
    return whole;
  }

  FakeCluster cluster_{{.plan = {.context = 256}}};
  TextModel text_ = BracketText();
  MemoryBudget budget_;
  std::unique_ptr<Engine> engine_ =
      NewRouter(cluster_.model.spec, text_, cluster_.coordinator.replica(), budget_);
  std::jthread worker_;
};

TEST_F(EngineTest, StopStringSpansTokens) {
  const std::vector<int32_t> tokens = PageOracle::Continue(kPrompt, 9);
  ASSERT_OK_AND_ASSIGN(
      const Event answer,
      Answer({.prompt = kPrompt, .stop = {fmt::format("{}][{}", tokens[7], tokens[8])}}));
  EXPECT_EQ(answer.text, Spelled(PageOracle::Continue(kPrompt, 7)) + "[");
  EXPECT_EQ(answer.finish, FinishReason::kStopString);
}

TEST_F(EngineTest, EndTokenEndsTheAnswerUnlessIgnored) {
  text_.end_tokens = {PageOracle::Continue(kPrompt, 4).back()};
  ASSERT_OK_AND_ASSIGN(Event answer, Answer({.prompt = kPrompt}));
  EXPECT_EQ(answer.text, Spelled(PageOracle::Continue(kPrompt, 3)));
  EXPECT_EQ(answer.finish, FinishReason::kEndToken);
  ASSERT_OK_AND_ASSIGN(answer, Answer({.prompt = kPrompt, .ignore_eos = true}));
  EXPECT_EQ(answer.text, Spelled(PageOracle::Continue(kPrompt, 256 - 5)));
  EXPECT_EQ(answer.finish, FinishReason::kLength);
}

TEST_F(EngineTest, ErrorsNameTheField) {
  const std::pair<Request, const char*> cases[] = {
      {{.prompt = std::vector<int32_t>{}}, "prompt"},
      {{.prompt = std::vector<int32_t>{250}}, "prompt"},
      {{.prompt = Conversation{}}, "messages"},
      {{.prompt = kPrompt, .sampling = {.temperature = std::nanf("")}}, "temperature"},
      {{.prompt = kPrompt, .sampling = {.top_p = 1.5f}}, "top_p"},
      {{.prompt = kPrompt, .logit_bias = {{-1, 1.f}}}, "logit_bias"},
      {{.prompt = kPrompt, .max_tokens = 0}, "max_tokens"},
      {{.prompt = kPrompt, .n = 0}, "n"},
      {{.prompt = kPrompt, .top_logprobs = 21}, "top_logprobs"},
  };
  for (const auto& [request, field] : cases) EXPECT_EQ(FieldOf(Answer(request).status()), field);

  const absl::Status too_long = Answer({.prompt = std::vector<int32_t>(300)}).status();
  EXPECT_TRUE(OverflowOf(too_long).has_value());
  EXPECT_THAT(Message(too_long), testing::AllOf(HasSubstr("300"), HasSubstr("256")));
}

TEST_F(EngineTest, EachChoicesCopyOfThePromptIsClaimedUntilTheRequestEnds) {
  auto generation = engine_->Generate({.prompt = std::vector<int32_t>(200), .n = 100});
  ASSERT_OK(generation);
  EXPECT_GT(budget_.claimed_bytes(), 100 * 200 * sizeof(int32_t));
  generation->reset();
  EXPECT_EQ(budget_.claimed_bytes(), 0);
}

TEST_F(EngineTest, BacklogCountsTheUnreadTokensAndThenTheOutput) {
  ASSERT_OK_AND_ASSIGN(const auto generation,
                       engine_->Generate({.prompt = kPrompt, .max_tokens = 200}));
  while (!cluster_.coordinator.idle()) std::this_thread::yield();
  const int64_t unread_bytes = generation->backlog_bytes();
  EXPECT_GE(unread_bytes, 200 * sizeof(SampledToken));
  // The sequence has left the queue, and a slow client has taken one token.
  ASSERT_OK(generation->Next(absl::ZeroDuration()));
  EXPECT_GT(generation->backlog_bytes(), unread_bytes);
}

TEST(QueueTest, WideRequestsLeaveRoomForSingleOnes) {
  FakeCluster cluster({.plan = {.context = 256}, .max_queue = 1024});
  Start(cluster, 1);
  const Job wide{.prompt = kPrompt, .choices = 128, .max_tokens = 9, .is_wide = true};
  for (int i = 0; i < 100 && cluster.coordinator.replica().Submit(wide).ok(); ++i) continue;
  EXPECT_TRUE(absl::IsResourceExhausted(cluster.coordinator.replica().Submit(wide).status()));
  EXPECT_OK(cluster.coordinator.replica().Submit({.prompt = kPrompt, .max_tokens = 9}));
}

TEST_F(EngineTest, ManyThreadsThatCancelAtRandomDisturbNobody) {
  {
    std::vector<std::jthread> clients;
    for (int32_t client = 0; client < 16; ++client) {
      clients.emplace_back([this, client] {
        for (int32_t turn = 0; turn < 10; ++turn) {
          const std::vector<int32_t> prompt(20 + 7 * turn, client % 3);
          auto abandoned = engine_->Generate({.prompt = prompt, .n = 2});
          ASSERT_OK(abandoned);
          EXPECT_OK((*abandoned)->Next(absl::Milliseconds(turn)));
          abandoned->reset();
          ASSERT_OK_AND_ASSIGN(const Event answer, Answer({.prompt = prompt, .max_tokens = 40}));
          EXPECT_EQ(answer.text, Spelled(PageOracle::Continue(prompt, 40)));
        }
      });
    }
  }
  worker_ = {};
  cluster_.Work();
  EXPECT_EQ(cluster_.coordinator.Describe().activity().used_kv_pages(), 0);
}

TEST(JobBuilderTest, ModelsDefaultsYieldToTheRequest) {
  TextModel text = BracketText();
  text.defaults.sampling = {.temperature = 0.6f, .top_k = 20};
  ASSERT_OK_AND_ASSIGN(const PreparedJob prepared,
                       BuildJob({.prompt = kPrompt, .sampling = {.top_k = 5}}, text, 250));
  EXPECT_EQ(prepared.job.settings.temperature, 0.6f);
  EXPECT_EQ(prepared.job.settings.top_k, 5);
}

TEST(JobBuilderTest, TheUsualSettingsApplyOnlyIfNobodyNamesAny) {
  TextModel text = BracketText();
  const auto settings = [&](const SamplingChoices& asked) {
    const SampleSettings s =
        BuildJob({.prompt = kPrompt, .sampling = asked}, text, 250)->job.settings;
    return std::tuple(s.temperature, s.top_k, s.top_p, s.min_p);
  };
  EXPECT_EQ(settings({.presence_penalty = 1, .seed = 1}), std::tuple(0.8f, 40, 0.95f, 0.05f));
  EXPECT_EQ(settings({.temperature = 1}), std::tuple(1.f, 0, 1.f, 0.f));
  text.defaults.sampling.top_p = 0.5f;
  EXPECT_EQ(settings({}), std::tuple(1.f, 0, 0.5f, 0.f));
}

TEST(SecretTest, AdmitsOnlyItsBearer) {
  EXPECT_TRUE(Secret().Admits(""));
  EXPECT_TRUE(Secret("key").Admits("bearer key"));
  for (const char* wrong : {"", "key", "Bearer ", "Bearer KEY", "Bearer keys", "Digest key"}) {
    EXPECT_FALSE(Secret("key").Admits(wrong)) << wrong;
  }
}

}  // namespace
}  // namespace plimsoll
