#include "coordinator/coordinator.h"

#include <cmath>
#include <thread>

#include "base/log.h"
#include "coordinator/cluster_engine.h"
#include "coordinator/job_builder.h"
#include "coordinator/secret.h"
#include "tests/coordinator/fake_workers.h"
#include "tests/support/status_matchers.h"
#include "text/vocabulary.h"

namespace plimsoll {
namespace {

using ::absl::StatusCode;
using ::testing::HasSubstr;

const bool kQuiet = (SetLogLevel(LogLevel::kError), true);
const std::vector<int32_t> kPrompt = {3, 1, 4, 1, 5};

struct Reader {
  Reader(FakeCluster& cluster, int max_tokens, std::vector<int32_t> prompt = kPrompt)
      : coordinator(cluster.coordinator),
        mailbox(
            coordinator.Submit({.prompt = std::move(prompt), .max_tokens = max_tokens}).value()) {}

  absl::Status Read() {
    ASSIGN_OR_RETURN(const auto collected, coordinator.Collect(*mailbox, absl::ZeroDuration()));
    for (const Drawn& drawn : collected) tokens.push_back(drawn.token);
    return absl::OkStatus();
  }

  Coordinator& coordinator;
  std::shared_ptr<Mailbox> mailbox;
  std::vector<int32_t> tokens;
};

CoordinatorOptions Pipeline() {
  return {.plan = {.context = 1024, .stage_widths = {1, 1}}, .wait_for = 2};
}

void Start(FakeCluster& cluster, int workers, int64_t free_bytes = kGiB) {
  for (int i = 0; i < workers; ++i) cluster.Join(free_bytes);
  cluster.Work();
  ASSERT_OK(cluster.coordinator.Readiness());
}

TEST(DeploymentTest, WaitsForEveryDeviceBeforeTheFirstPlan) {
  FakeCluster cluster(Pipeline());
  cluster.Join();
  cluster.Pass(absl::Seconds(30));
  EXPECT_THAT(cluster.coordinator.Submit({kPrompt}), FailsWith(StatusCode::kUnavailable, "1 of 2"));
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
  EXPECT_THAT(worker.Join(), FailsWith(StatusCode::kFailedPrecondition, "build 0.0.1"));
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

TEST(RecoveryTest, KilledWorkerCostsNoToken) {
  FakeCluster cluster(Pipeline());
  Start(cluster, 2);
  Reader reader(cluster, 100);
  cluster.Work(/*rounds=*/40);
  ASSERT_OK(reader.Read());
  ASSERT_THAT(reader.tokens.size(), testing::AllOf(testing::Gt(0), testing::Lt(100)));
  cluster.workers[0].Kill();
  cluster.Work();
  ASSERT_OK(reader.Read());
  EXPECT_EQ(reader.tokens, PageOracle::Continue(kPrompt, 100));

  cluster.Join();
  cluster.Pass(absl::Seconds(1));
  EXPECT_EQ(cluster.coordinator.Describe().plan().stages_size(), 2) << "the forced split returns";
}

TEST(RecoveryTest, RequestThatOutgrowsTheSurvivorWaitsForTheLostWorker) {
  constexpr int64_t kTightBytes = 9 * kMiB;
  FakeCluster cluster({.wait_for = 2});
  Start(cluster, 2, kTightBytes);
  const std::vector<int32_t> prompt(cluster.coordinator.context() - 10, 7);
  Reader reader(cluster, 10, prompt);
  cluster.workers[0].Kill();
  cluster.Pass(absl::Seconds(30));
  ASSERT_LT(cluster.coordinator.context(), prompt.size());
  EXPECT_THAT(cluster.coordinator.Submit({prompt}),
              FailsWith(StatusCode::kUnavailable, "lost worker"));
  cluster.Join(kTightBytes);
  cluster.Pass(absl::Seconds(1));
  ASSERT_OK(reader.Read());
  EXPECT_EQ(reader.tokens, PageOracle::Continue(prompt, 10));

  Reader too_late(cluster, 10, prompt);
  cluster.workers[1].Kill();
  cluster.Pass(absl::Minutes(6));
  EXPECT_THAT(too_late.Read(), FailsWith(StatusCode::kUnavailable, "lost worker"));
}

TEST(RecoveryTest, NewcomerThatCannotBeReachedDoesNotEndTheService) {
  FakeCluster cluster(Pipeline());
  Start(cluster, 2);
  cluster.workers[0].Kill();
  cluster.Work();
  cluster.Join().connect_error = absl::AbortedError("no route");
  cluster.Pass(absl::Seconds(5));
  EXPECT_OK(cluster.coordinator.Readiness());
  EXPECT_EQ(cluster.coordinator.Describe().workers(1).error(), "no route");
}

TEST(RecoveryTest, SpareWorkersComeAndGoWithoutAReload) {
  FakeCluster cluster(Pipeline());
  Start(cluster, 2);
  const int64_t epoch = cluster.coordinator.Describe().epoch();
  for (int i = 0; i < 2; ++i) {
    FakeWorker& spare = cluster.Join();
    cluster.Pass(absl::Seconds(1));
    spare.Kill();
  }
  EXPECT_EQ(cluster.coordinator.Describe().epoch(), epoch);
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

TEST(RecoveryTest, SilentWorkerIsDropped) {
  FakeCluster cluster(Pipeline());
  Start(cluster, 2);
  for (FakeWorker& worker : cluster.workers)
    worker.frozen = worker.load->shard().layers().begin() > 0;
  Reader reader(cluster, 20);
  cluster.Pass(absl::Seconds(3));
  EXPECT_EQ(cluster.coordinator.Describe().workers_size(), 2);
  cluster.Pass(absl::Seconds(2));
  ASSERT_OK(reader.Read());
  EXPECT_EQ(reader.tokens, PageOracle::Continue(kPrompt, 20));
}

TEST(RecoveryTest, RequestsWaitForTheTimeoutAndServiceResumes) {
  FakeCluster cluster({.recovery_timeout = absl::Seconds(20)});
  Start(cluster, 1);
  cluster.workers[0].Kill();
  Reader reader(cluster, 20);
  cluster.Pass(absl::Seconds(19));
  EXPECT_OK(reader.Read());
  cluster.Pass(absl::Seconds(2));
  EXPECT_THAT(reader.Read(), FailsWith(StatusCode::kUnavailable, "not recovered within 20s"));
  EXPECT_THAT(cluster.coordinator.Describe().detail(), HasSubstr("cpu on host0 was lost"));
  Start(cluster, 1);
}

TEST(RecoveryTest, RequestThatKeepsFailingTheWorkersEndsAlone) {
  FakeCluster cluster({});
  Start(cluster, 1);
  cluster.workers[0].deadly_token = 77;
  cluster.workers[0].frozen = true;
  Reader first(cluster, 3);
  Reader second(cluster, 3);
  Reader deadly(cluster, 3, {77});
  Reader last(cluster, 3);
  cluster.workers[0].frozen = false;
  cluster.Pass(absl::Seconds(5));
  EXPECT_THAT(deadly.Read(), FailsWith(StatusCode::kUnavailable, "times in a row"));
  for (Reader* innocent : {&first, &second, &last}) {
    EXPECT_OK(innocent->Read());
    EXPECT_EQ(innocent->tokens, PageOracle::Continue(kPrompt, 3));
  }
}

TEST(RecoveryTest, SpareTakesTheLostShardAndTheRestAreKept) {
  for (const int lost : {0, 1}) {
    // The memory sets the context, so a fresh plan with the spare's would have other limits.
    FakeCluster cluster({.wait_for = 2});
    Start(cluster, 2, 9 * kMiB);
    const int context = cluster.coordinator.context();
    cluster.workers[lost].Kill();
    cluster.Join(9 * kMiB + 200 * kKiB);
    cluster.Work();
    EXPECT_EQ(cluster.coordinator.context(), context);
    EXPECT_EQ(cluster.workers[1 - lost].shards_read, 1);
    EXPECT_EQ(cluster.coordinator.Describe().recoveries(), 1);
  }
}

TEST(RecoveryTest, SlowStepIsWaitedForAndStuckOneIsNot) {
  FakeCluster cluster({});
  Start(cluster, 1);
  FakeWorker& worker = cluster.workers[0];
  worker.is_slow = true;
  Reader reader(cluster, 20);
  cluster.Pass(absl::Minutes(5));
  const int64_t epoch = cluster.coordinator.Describe().epoch();
  EXPECT_EQ(cluster.coordinator.Describe().recoveries(), 0);
  worker.is_slow = false;
  worker.hangs = true;
  cluster.Pass(absl::Milliseconds(5250));
  EXPECT_GT(cluster.coordinator.Describe().epoch(), epoch);
  worker.hangs = false;
  cluster.Pass(absl::Seconds(1));
  ASSERT_OK(reader.Read());
  EXPECT_EQ(reader.tokens, PageOracle::Continue(kPrompt, 20));
}

TEST(RecoveryTest, WorkerThatKeepsCrashingIsSetAsideForLongerEachTime) {
  FakeCluster cluster(Pipeline());
  Start(cluster, 2);
  std::vector<int> pauses;
  for (int crash = 0; crash < 5; ++crash) {
    cluster.workers.back().Kill();
    FakeWorker& again = cluster.NewWorker();
    again.hello = cluster.workers[1].hello;
    ASSERT_OK(again.Join());
    int& seconds = pauses.emplace_back();
    for (; !again.load; ++seconds) cluster.Pass(absl::Seconds(1));
  }
  EXPECT_THAT(pauses, testing::ElementsAre(1, 1, 5, 10, 20));
}

TEST(RecoveryTest, LeavingWorkerGoesAtOnceUnlessRequestsNeedIt) {
  FakeCluster cluster(Pipeline());
  Start(cluster, 2);
  Reader reader(cluster, 600);  // It pauses, unread.
  cluster.workers[0].leaving = true;
  cluster.Pass(absl::Seconds(1));
  EXPECT_TRUE(cluster.workers[0].closed);
  cluster.workers[1].leaving = true;
  for (int i = 0; i < 3; ++i) {
    cluster.Pass(absl::Seconds(1));
    EXPECT_EQ(cluster.workers[1].closed, i == 2);
    ASSERT_OK(reader.Read());
  }
  EXPECT_EQ(reader.tokens, PageOracle::Continue(kPrompt, 600));
  EXPECT_EQ(cluster.coordinator.Describe().recoveries(), 0);
}

TEST(RecoveryTest, BetterPlanWaitsUntilNoRequestRuns) {
  FakeCluster cluster(Pipeline());
  Start(cluster, 2);
  cluster.workers[0].Kill();
  Reader reader(cluster, 300);
  cluster.Work();
  const FakeWorker& newcomer = cluster.Join();
  cluster.Pass(absl::Seconds(30));
  EXPECT_FALSE(newcomer.load);
  ASSERT_OK(reader.Read());
  cluster.Pass(absl::Seconds(1));
  EXPECT_TRUE(newcomer.load);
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
    last = cluster.coordinator.Submit({.prompt = kPrompt, .max_tokens = 9}).status();
  EXPECT_THAT(last, FailsWith(StatusCode::kResourceExhausted, "--max-queue"));
  cluster.Work();
  EXPECT_OK(cluster.coordinator.Submit({.prompt = kPrompt, .max_tokens = 9}));
}

TEST(DispatcherTest, LogitsThatAreNotFiniteFailTheRequest) {
  FakeCluster cluster({});
  Start(cluster, 1);
  cluster.workers[0].draws_nan = true;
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
  std::unique_ptr<Engine> engine_ = NewClusterEngine(cluster_.coordinator, text_);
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
      {{.prompt = kPrompt, .sampling = {.logit_bias = {{-1, 1.f}}}}, "logit_bias"},
      {{.prompt = kPrompt, .max_tokens = 0}, "max_tokens"},
      {{.prompt = kPrompt, .n = 0}, "n"},
      {{.prompt = kPrompt, .top_logprobs = 21}, "top_logprobs"},
  };
  for (const auto& [request, field] : cases) EXPECT_EQ(FieldOf(Answer(request).status()), field);

  const absl::Status too_long = Answer({.prompt = std::vector<int32_t>(300)}).status();
  EXPECT_TRUE(IsContextOverflow(too_long));
  EXPECT_THAT(Message(too_long), testing::AllOf(HasSubstr("300"), HasSubstr("256")));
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
  text.sampling_defaults = {.temperature = 0.6f, .top_k = 20};
  ASSERT_OK_AND_ASSIGN(const PreparedJob prepared,
                       BuildJob({.prompt = kPrompt, .sampling = {.top_k = 5}}, text, 250));
  EXPECT_EQ(prepared.job.settings.temperature, 0.6f);
  EXPECT_EQ(prepared.job.settings.top_k, 5);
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
