// Whether a crash is the request's fault or the device's.
#include "tests/coordinator/fake_clients.h"

namespace plimsoll {
namespace {

// A device whose process dies in every step that it is sent, and is started again at once.
class CrashingDevice {
 public:
  CrashingDevice(FakeCluster& cluster, FakeWorker& first) : cluster_(cluster), process_(&first) {
    process_->hangs = true;
  }

  // Call between ticks.
  void Act() {
    const v1::GetStatusResponse status = cluster_.coordinator.Describe();
    if (status.activity().running_sequences() == 0 || status.state() != v1::STATE_SERVING ||
        !cluster_.coordinator.assignment()->SeatOf(process_->id)) {
      return;
    }
    ++crashes;
    FakeWorker& next = cluster_.NewWorker();
    next.hello = process_->hello;
    next.hello.set_crashed_pid(next.hello.pid());
    next.hello.set_pid(next.hello.pid() + 1);
    next.hangs = true;
    std::exchange(process_, &next)->Kill();
    ASSERT_OK(next.Join());
  }

  int crashes = 0;

 private:
  FakeCluster& cluster_;
  FakeWorker* process_;
};

void PassWithCrashes(FakeCluster& cluster, int seconds, const std::vector<CrashingDevice*>& bad) {
  for (int tick = 0; tick < 4 * seconds; ++tick) {
    for (CrashingDevice* device : bad) device->Act();
    cluster.Pass(absl::Milliseconds(250));
  }
}

TEST(BlameTest, DeviceThatCrashesInEveryStepGivesWayToAnother) {
  FakeCluster cluster(Pipeline());
  Start(cluster, 2);
  CrashingDevice bad(cluster, cluster.workers[1]);
  Reader reader(cluster, 20);
  PassWithCrashes(cluster, 2, {&bad});
  EXPECT_EQ(bad.crashes, 2);
  ASSERT_OK(reader.Read());
  EXPECT_EQ(reader.tokens, PageOracle::Continue(kPrompt, 20));
}

TEST(BlameTest, RequestWaitsForAHealthyDeviceThatHasOnlyJustGone) {
  FakeCluster cluster(Pipeline());
  Start(cluster, 2);
  CrashingDevice bad(cluster, cluster.workers[1]);
  cluster.workers[0].Kill();
  Reader reader(cluster, 20);
  PassWithCrashes(cluster, 20, {&bad});
  EXPECT_GT(bad.crashes, 3);
  cluster.Join();
  PassWithCrashes(cluster, 2, {&bad});
  ASSERT_OK(reader.Read());
  EXPECT_EQ(reader.tokens, PageOracle::Continue(kPrompt, 20));
}

TEST(BlameTest, LaterCrashIsNotChargedToTheEpochInWhichItsProcessWasCutOff) {
  struct : Lessee {
    void OnLeased(WorkerId) override {}
    void OnMessage(WorkerId, const v1::WorkerMessage&) override {}
    void OnLost(WorkerId id, std::string_view) override { fleet.Dismiss(id); }
    void OnCrash(int64_t epoch, const std::string&) override { crashed_epochs.push_back(epoch); }

    Fleet fleet{/*incarnation=*/1};
    std::vector<int64_t> crashed_epochs;
  } lessee;
  Fleet& fleet = lessee.fleet;
  fleet.LeaseNewcomersTo(lessee);
  FakeCluster unused({});
  FakeWorker& worker = unused.NewWorker();
  for (const int64_t epoch : {4, 9}) {
    ASSERT_OK_AND_ASSIGN(const WorkerId id, fleet.Join(worker.hello, &worker));
    fleet.roster().at(id).served_epoch = epoch;
    fleet.Lose(id, "it is gone");
  }
  worker.hello.set_crashed_pid(worker.hello.pid());
  worker.hello.set_pid(worker.hello.pid() + 1);
  ASSERT_OK(fleet.Join(worker.hello, &worker));
  EXPECT_THAT(lessee.crashed_epochs, testing::ElementsAre(9));
}

TEST(BlameTest, RequestThatCrashesTwoDevicesIsFailed) {
  FakeCluster cluster({.wait_for = 2});
  Start(cluster, 2);
  CrashingDevice first(cluster, cluster.workers[0]);
  CrashingDevice second(cluster, cluster.workers[1]);
  Reader reader(cluster, 20);
  PassWithCrashes(cluster, 2, {&first, &second});
  EXPECT_THAT(reader.Read(), FailsWith(absl::StatusCode::kUnavailable, "failed 3 times"));
}

TEST(BlameTest, RequestThatCrashesADeviceWhichItCannotDoWithoutIsFailed) {
  for (const int workers : {1, 2}) {  // Then no plan fits without it, or none that is long enough.
    FakeCluster cluster({.wait_for = workers});
    Start(cluster, workers, 9 * kMiB);
    CrashingDevice bad(cluster, cluster.workers[0]);
    for (FakeWorker& worker : cluster.workers) worker.hangs = true;
    Reader reader(cluster, 10, std::vector<int32_t>(cluster.coordinator.replica().context() - 10));
    PassWithCrashes(cluster, 8, {&bad});
    EXPECT_THAT(reader.Read(), FailsWith(absl::StatusCode::kUnavailable, "failed 3 times"));
  }
}

}  // namespace
}  // namespace plimsoll
