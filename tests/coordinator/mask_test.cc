// When masks are ordered and where they go, and what a readout counts.
#include "coordinator/scheduling/readout_queue.h"
#include "tests/coordinator/fake_clients.h"

namespace plimsoll {
namespace {

// Its mask is the number of tokens that it has seen.
struct CountingGuide : TokenGuide {
  absl::StatusOr<NextMask> Advance(std::span<const int32_t> sampled,
                                   std::span<const int32_t> draft) override {
    seen.insert(seen.end(), sampled.begin(), sampled.end());
    RETURN_IF_ERROR(error);
    NextMask next{{static_cast<uint32_t>(seen.size())}, std::ssize(seen) >= free_from};
    while (next.after_draft.size() < draft.size() && follows_drafts) {
      next.after_draft.push_back(
          {static_cast<uint32_t>(seen.size() + next.after_draft.size() + 1)});
    }
    return next;
  }

  std::vector<int32_t> seen;
  int free_from = 1000;
  bool follows_drafts = true;
  absl::Status error;
};

class MaskTest : public testing::TestWithParam<std::vector<int>> {
 protected:
  static constexpr int kTokens = 40;

  void SetUp() override {
    Start(cluster_, 2);
    mailbox_ = cluster_.coordinator.replica()
                   .Submit({.prompt = kPrompt, .max_tokens = kTokens, .guides = {guide_}})
                   .value();
  }

  std::vector<int32_t> Sampled() const {
    std::vector<int32_t> tokens;
    for (const SampledToken& sampled : mailbox_->sampled) tokens.push_back(sampled.token);
    return tokens;
  }

  void ReleaseMasks() {
    cluster_.holds_masks = false;
    for (const MaskOrder& order : std::exchange(cluster_.mask_orders, {})) {
      cluster_.coordinator.OnMaskMade(order.Make());
    }
  }

  void ExpectWholeAnswer() {
    EXPECT_EQ(Sampled(), PageOracle::Continue(kPrompt, kTokens));
    EXPECT_EQ(guide_->seen, PageOracle::Continue(kPrompt, kTokens - 1));
  }

  FakeWorker& Sampler() { return cluster_.workers[Samples(*cluster_.workers[0].load) ? 0 : 1]; }

  FakeCluster cluster_{{.plan = {.context = 1024, .stage_widths = GetParam()}, .wait_for = 2}};
  const std::shared_ptr<CountingGuide> guide_ = std::make_shared<CountingGuide>();
  std::shared_ptr<Mailbox> mailbox_;
};

TEST_P(MaskTest, EachSampleGetsItsOwnMaskAndOnlyTheSamplerIsSentAny) {
  cluster_.Work();
  ExpectWholeAnswer();
  ASSERT_EQ(Sampler().masks.size(), kTokens);
  for (int i = 0; i < kTokens; ++i) EXPECT_EQ(Sampler().masks[i].masks(0)[0], i);
  EXPECT_EQ(cluster_.workers[0].masks.size() + cluster_.workers[1].masks.size(), kTokens);
}

TEST_P(MaskTest, EachDraftGetsAMaskOrTheRequestFails) {
  cluster_.Work();
  for (const bool follows_drafts : {true, false}) {
    Sampler().masks.clear();
    const auto guide = std::make_shared<CountingGuide>();
    guide->follows_drafts = follows_drafts;
    const std::vector<int32_t> answer = PageOracle::Continue(kPrompt, kTokens);
    mailbox_ =
        cluster_.coordinator.replica()
            .Submit(
                {.prompt = kPrompt, .max_tokens = kTokens, .guides = {guide}, .prediction = answer})
            .value();
    cluster_.Work();
    ASSERT_EQ(mailbox_->error.ok(), follows_drafts);
    if (!follows_drafts) continue;
    EXPECT_EQ(Sampled(), answer);
    EXPECT_LT(Sampler().masks.size(), kTokens / 2);
    int position = 0;
    for (const v1::Masks& step : Sampler().masks) {
      for (const std::string& mask : step.masks()) EXPECT_EQ(mask[0], position++);
    }
    EXPECT_EQ(position, kTokens);
  }
}

TEST_P(MaskTest, AGuideThatIsDoneCostsNothingMore) {
  guide_->free_from = 3;
  cluster_.Work();
  EXPECT_EQ(Sampled().size(), kTokens);
  EXPECT_LE(Sampler().masks.size(), 5);
}

TEST_P(MaskTest, ALateMaskHoldsOthersBrieflyAndLosesNothing) {
  cluster_.Work(5);
  cluster_.holds_masks = true;
  Reader other(cluster_, 100);
  cluster_.Pass(Dispatcher::kMaskPatience + absl::Seconds(10));
  EXPECT_OK(other.Read());
  EXPECT_EQ(other.tokens, PageOracle::Continue(kPrompt, 100));
  EXPECT_LT(Sampled().size(), 10);
  ReleaseMasks();
  cluster_.Work();
  ExpectWholeAnswer();
  EXPECT_EQ(cluster_.coordinator.Describe().recoveries(), 0);
}

TEST_P(MaskTest, AMaskThatNeverComesOrFailsEndsOnlyItsRequest) {
  cluster_.holds_masks = true;
  cluster_.Pass(Dispatcher::kLongestMask + absl::Seconds(1));
  EXPECT_THAT(mailbox_->error, FailsWith(absl::StatusCode::kResourceExhausted, "constraint"));
  ReleaseMasks();

  guide_->error = absl::InvalidArgumentError("a dead end");
  Reader other(cluster_, 10);
  ASSERT_OK_AND_ASSIGN(mailbox_, cluster_.coordinator.replica().Submit(
                                     {.prompt = kPrompt, .max_tokens = 5, .guides = {guide_}}));
  cluster_.Work();
  EXPECT_EQ(mailbox_->error, guide_->error);
  EXPECT_OK(other.Read());
  EXPECT_EQ(other.tokens.size(), 10);
}

TEST_P(MaskTest, AWorkerMayBeLostWhileAMaskIsBeingMade) {
  cluster_.Work(5);
  cluster_.holds_masks = true;
  cluster_.Work();
  Sampler().closed = true;
  Sampler().Kill();
  cluster_.Pass(absl::Seconds(30));
  EXPECT_EQ(cluster_.mask_orders.size(), 1);
  ReleaseMasks();
  cluster_.Pass(absl::Seconds(1));
  ExpectWholeAnswer();
}

INSTANTIATE_TEST_SUITE_P(Splits, MaskTest, testing::Values(std::vector{2}, std::vector{1, 1}));

TEST(ReadoutQueueTest, CountsEachPositionOnceThroughPreemptionAndLoss) {
  ReadoutQueue queue;
  queue.Add(7, {.pool_from = 0});
  int64_t step = 0;
  const auto compute = [&](int first, int tokens, bool is_lost = false) {
    v1::Step::Run run;
    run.set_first_position(first);
    run.mutable_tokens()->Resize(tokens, 0);
    queue.Ask(++step, 7, run);
    if (is_lost) return queue.Interrupt();
    v1::StepDone done;
    done.set_number(step);
    if (run.pooled_tokens() > 0)
      done.add_readouts()->add_values(static_cast<float>(run.pooled_tokens()));
    EXPECT_OK(queue.Finish(done));
  };
  compute(0, 20);
  compute(16, 10);  // Preempted, and back with one cached page.
  compute(26, 10, /*is_lost=*/true);
  compute(0, 16);
  compute(16, 34);
  EXPECT_THAT(queue.Take(7), testing::ElementsAre(50));
}

}  // namespace
}  // namespace plimsoll
