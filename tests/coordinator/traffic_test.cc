#include "coordinator/forecast/traffic_plan.h"
#include "coordinator/forecast/traffic_simulation.h"
#include "planner/hardware/cluster_flags.h"
#include "tests/planner/planned.h"

namespace plimsoll {
namespace {

Cluster CardsOf(const std::vector<std::string>& gpus) {
  return *ClusterFromFlags(gpus, "", std::nullopt);
}

TEST(TrafficTest, OneRequestAloneTakesWhatThePlanPredicts) {
  const ModelSpec model = Model("llama-3.1-8b", "Q4_K_M");
  for (const std::vector<int>& stages : {std::vector{1}, {2}, {1, 1}}) {
    const ReplicaSet set =
        *PlanReplicas(model, CardsOf({"2x3090"}), {.context = 4096, .stage_widths = stages});
    TrafficSimulation simulation(model, set, {.prompt_tokens = 512, .max_tokens = 257});
    const double predicted = set.replicas[0].plan.predicted.request_seconds;
    EXPECT_NEAR(simulation.Serve({0})->front().last_token, predicted, 0.01 * predicted);
  }
}

// Prompts that each fill a step are an M/D/1 queue, whose mean wait Pollaczek and Khinchine gave.
TEST(TrafficTest, WholeStepPromptsWaitAsQueueingTheorySays) {
  const ModelSpec model = Model("smollm2-135m", "Q8_0");
  const ReplicaSet set = *PlanReplicas(model, Cpus(1, kGiB), {.context = 1024});
  TrafficSimulation simulation(
      model, set, {.prompt_tokens = set.replicas[0].plan.limits.step_tokens, .max_tokens = 1});
  const double service = simulation.Serve({0})->front().last_token;
  constexpr double kUse = 0.6;
  const std::vector<RequestTimes> times = *simulation.Serve(ArrivalSeconds(8000, kUse / service));
  double wait = 0;
  for (const RequestTimes& one : times) wait += one.first_token - one.arrival - service;
  EXPECT_NEAR(wait / times.size() / service, kUse / (2 * (1 - kUse)), 0.07);
}

TEST(TrafficTest, ATrialOfLongAnswersStillFillsThePoolsTwice) {
  const ModelSpec model = Model("smollm2-135m", "Q8_0");
  const ReplicaSet set =
      *PlanReplicas(model, CardsOf({"3090"}), {.context = 8192, .concurrency = 100});
  const TrafficSimulation simulation(model, set, {.max_tokens = 4096});
  EXPECT_GE(simulation.at_once(), 60);
  EXPECT_GE(simulation.requests(), 2 * simulation.at_once());
}

TEST(TrafficTest, TheSearchFindsTheEdgeFromEitherSide) {
  // Each request takes as many seconds as the rate, or 1 s when all come at once.
  const auto serve = [](const std::vector<double>& arrivals) {
    const double rate = arrivals.back() == 0 ? 1 : ArrivalSeconds(100, 1).back() / arrivals.back();
    std::vector<RequestTimes> times;
    for (const double arrival : arrivals)
      times.push_back({arrival, arrival + rate, arrival + rate});
    return times;
  };
  for (const double asked : {0.5, 29.0, 500.0}) {
    const TrafficResult result =
        *RateSearch({.rate = asked, .ttft_seconds = 30}, 100, serve).Finish(0.02);
    EXPECT_EQ(result.capacity, 100);
    EXPECT_THAT(result.highest_rate, testing::AllOf(testing::Gt(30 / 1.02), testing::Le(30)));
    EXPECT_EQ(result.limited_by, TrafficLimit::kTtft);
    EXPECT_EQ(result.asked.meets(), asked < 30);
  }
  EXPECT_EQ(RateSearch({.rate = 1, .ttft_seconds = 900}, 100, serve).Finish(0.02)->highest_rate,
            100);
  EXPECT_EQ(RateSearch({.rate = 1, .ttft_seconds = 0.5}, 100, serve).Finish(0.02)->highest_rate, 0);
}

TEST(TrafficTest, TheAdvisedCardsMeetTheLoadAndOneFewerDoNot) {
  const ModelSpec model = Model("llama-3.1-8b", "Q4_K_M");
  const Traffic traffic{
      .rate = 60, .prompt_tokens = 256, .max_tokens = 16, .ttft_seconds = 0.5, .requests = 100};
  const auto plan_on = [&](int added) {
    std::vector<std::string> gpus(1 + added, "3090");
    return *PlanForTraffic(model, CardsOf(gpus), {.accepts_gpu_flag = true}, traffic, {});
  };
  const TrafficPlan one = plan_on(0);
  ASSERT_FALSE(one.meets());
  ASSERT_EQ(one.advice.size(), 1);
  const int added = std::stoi(one.advice[0].flags.at(1));
  const TrafficPlan enough = plan_on(added);
  EXPECT_TRUE(enough.meets());
  EXPECT_GE(enough.result->highest_rate, traffic.rate);
  EXPECT_FALSE(plan_on(added - 1).meets());
}

TEST(TrafficTest, ATightLimitBetweenTokensWidensTheReplicas) {
  const ModelSpec model = Model("llama-3.1-8b", "Q4_K_M");
  const auto plan_for = [&](double itl) {
    const Traffic traffic{
        .rate = 0.1, .prompt_tokens = 16, .max_tokens = 16, .itl_seconds = itl, .requests = 20};
    return *PlanForTraffic(model, CardsOf({"2x3090"}), {.context = 4096}, traffic, {});
  };
  const TrafficPlan loose = plan_for(1);
  ASSERT_EQ(loose.set.replicas.size(), 2);
  const TrafficPlan tight = plan_for(0.9 * loose.result->asked.between_tokens.p50);
  EXPECT_TRUE(tight.meets());
  EXPECT_EQ(tight.set.replicas.size(), 1);
  const TrafficPlan hopeless = plan_for(1e-5);
  EXPECT_EQ(hopeless.result->highest_rate, 0);
  EXPECT_THAT(hopeless.hints, testing::ElementsAre(testing::HasSubstr("would not help")));
}

}  // namespace
}  // namespace plimsoll
