#include "worker/links/nccl_environment.h"

#include <cstdlib>

#include "gmock/gmock.h"
#include "kernels/backend.h"

namespace plimsoll {
namespace {

using ::testing::Contains;
using ::testing::Key;
using ::testing::Not;
using ::testing::Pair;

const DeviceInfo kNewCard = {.driver_cuda_version = 13000, .nccl_version = 22809};

TEST(NcclEnvironment, AnOldNcclOrDriverGoesWithoutCuMem) {
  const auto old = NcclVariables({}, {.driver_cuda_version = 12040, .nccl_version = 22105});
  EXPECT_THAT(old, Contains(Pair("NCCL_CUMEM_ENABLE", "0")));
  EXPECT_THAT(old, Contains(Pair("NCCL_CUMEM_HOST_ENABLE", "0")));
  EXPECT_THAT(NcclVariables({}, kNewCard), Not(Contains(Key(testing::HasSubstr("CUMEM")))));
}

TEST(NcclEnvironment, RdmaIsOffUnlessThePlanUsesIt) {
  EXPECT_THAT(NcclVariables({}, kNewCard), Contains(Pair("NCCL_IB_DISABLE", "1")));
  EXPECT_THAT(NcclVariables({.uses_rdma = true}, kNewCard), Not(Contains(Key("NCCL_IB_DISABLE"))));
}

// In a process of its own, since the settings are made once.
TEST(NcclEnvironmentDeathTest, TheUsersValuesStayAndNoEmptyOneIsLeft) {
  const auto set = [] {
    setenv("NCCL_RAS_ENABLE", "1", /*replace=*/1);
    setenv("NCCL_IB_DISABLE", "0", /*replace=*/1);  // The one that may not stay.
    unsetenv("NCCL_SOCKET_IFNAME");
    ReserveNcclEnvironment();
    SetNcclEnvironment({.address = "127.0.0.1"}, kNewCard);
    const bool is_right = std::getenv("NCCL_RAS_ENABLE") == std::string("1") &&
                          std::getenv("NCCL_SOCKET_IFNAME") == std::string("=lo") &&
                          std::getenv("NCCL_IB_DISABLE") == std::string("1") &&
                          std::getenv("NCCL_HOSTID") == nullptr;
    std::_Exit(is_right ? 0 : 1);
  };
  EXPECT_EXIT(set(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace plimsoll
