// Which network the workers are told to give NCCL.
#include "tests/coordinator/fake_clients.h"

namespace plimsoll {
namespace {

FakeWorker& JoinGpu(FakeCluster& cluster, bool has_rdma) {
  FakeWorker& worker = cluster.NewWorker(8 * kGiB);
  worker.hello.set_has_rdma(has_rdma);
  worker.hello.mutable_device()->set_id("cuda:0");
  worker.hello.mutable_device()->set_compute_capability(90);
  EXPECT_OK(worker.Join());
  return worker;
}

TEST(RdmaTest, IsUsedOnlyIfEveryHostHasIt) {
  for (const bool second_has_it : {false, true}) {
    FakeCluster cluster(Pipeline());
    const FakeWorker& first = JoinGpu(cluster, true);
    const FakeWorker& second = JoinGpu(cluster, second_has_it);
    cluster.Work();
    ASSERT_OK(cluster.coordinator.Readiness());
    EXPECT_TRUE(first.connect->spans_hosts());
    EXPECT_EQ(first.connect->uses_rdma(), second_has_it);
    EXPECT_EQ(second.connect->uses_rdma(), second_has_it);
  }
}

TEST(RdmaTest, IsGivenUpOnlyIfALinkFailsAgain) {
  for (const bool fails_again : {false, true}) {
    FakeCluster cluster(Pipeline());
    const FakeWorker& first = JoinGpu(cluster, true);
    FakeWorker& second = JoinGpu(cluster, true);
    second.connect_error = absl::AbortedError("ibv_modify_qp failed");
    cluster.Work();
    ASSERT_TRUE(first.connect->uses_rdma());
    if (fails_again) cluster.Pass(absl::Milliseconds(250));
    second.connect_error = absl::OkStatus();
    cluster.Pass(absl::Minutes(2));
    ASSERT_OK(cluster.coordinator.Readiness());
    EXPECT_EQ(first.connect->uses_rdma(), !fails_again);
    EXPECT_EQ(second.connect->uses_rdma(), !fails_again);
  }
}

}  // namespace
}  // namespace plimsoll
