#include "worker/links/shared_memory_group.h"

#include <future>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace plimsoll {
namespace {

using ::testing::Each;
using ::testing::IsNull;
using ::testing::NotNull;

// Longer than a rank stays awake.
constexpr std::chrono::milliseconds kLongWait(60);

class SharedMemoryGroupTest : public ::testing::Test {
 protected:
  // Calls task(rank) for all ranks at once.
  template <typename Task>
  void OnEachRank(const Task& task) {
    std::vector<std::jthread> threads;
    for (int rank = 0; rank < std::ssize(links_); ++rank) threads.emplace_back(task, rank);
  }

  void Join(const std::vector<std::string>& addresses) {
    links_.resize(addresses.size());
    OnEachRank([&](int rank) {
      auto link = JoinSharedMemoryGroup(rendezvous_, "stage", addresses[rank], rank,
                                        static_cast<int>(links_.size()));
      ASSERT_TRUE(link.ok()) << link.status();
      links_[rank] = *std::move(link);
    });
  }

  std::function<void(std::string&)> in_transit_ = [](std::string&) {};
  Rendezvous rendezvous_{[this](const std::string& key, std::string value) {
    in_transit_(value);
    rendezvous_.Deliver(key, value);
  }};
  std::vector<std::unique_ptr<Communicator>> links_;
};

TEST_F(SharedMemoryGroupTest, SumsInRankOrderAtEverySize) {
  Join({"here", "here", "here"});
  ASSERT_THAT(links_, Each(NotNull()));
  std::mt19937 random(1);
  for (const int count : {1, 577, 16384, 16385, 100'003, 3}) {
    std::vector<std::vector<float>> parts(3, std::vector<float>(count));
    std::vector<float> expected(count);
    for (std::vector<float>& part : parts) {
      for (int i = 0; i < count; ++i) {
        expected[i] += part[i] = std::normal_distribution<float>()(random);
      }
    }
    OnEachRank([&](int rank) {
      std::vector<float> scratch(parts.size() * count);
      links_[rank]->LendScratch(scratch.data());
      EXPECT_TRUE(links_[rank]->AllReduce(parts[rank].data(), count).ok());
    });
    for (const std::vector<float>& part : parts) EXPECT_TRUE(part == expected) << count;
  }
}

TEST_F(SharedMemoryGroupTest, MatchesTransfersInOrderWhicheverRankSleeps) {
  Join({"here", "here"});
  ASSERT_THAT(links_, Each(NotNull()));
  for (const int late : {0, 1}) {
    std::vector<int32_t> values[2] = {std::vector<int32_t>(90'000), std::vector<int32_t>(90'000)};
    std::iota(values[0].begin(), values[0].end(), late);
    OnEachRank([&](int rank) {
      if (rank == late) std::this_thread::sleep_for(kLongWait);
      const Transfer::Direction direction = rank == 0 ? Transfer::kSend : Transfer::kReceive;
      int32_t* data = values[rank].data();
      const Transfer transfers[] = {{direction, 1 - rank, data + 40'000, 200'000},
                                    {direction, 1 - rank, data, 4},
                                    {direction, 1 - rank, data + 1, 159'996}};
      EXPECT_TRUE(links_[rank]->Exchange(transfers).ok());
    });
    EXPECT_TRUE(values[1] == values[0]) << late;
  }
}

TEST_F(SharedMemoryGroupTest, TheEndOfTheEpochEndsWaitsAndRefusesSends) {
  Join({"here", "here"});
  ASSERT_THAT(links_, Each(NotNull()));
  int32_t value = 0;
  const auto move = [&](Transfer::Direction direction) {
    const Transfer transfer{direction, 1, &value, sizeof(value)};
    return links_[0]->Exchange({&transfer, 1});
  };
  std::future<absl::Status> waiting = std::async(std::launch::async, move, Transfer::kReceive);
  EXPECT_EQ(waiting.wait_for(kLongWait), std::future_status::timeout);
  rendezvous_.End();
  EXPECT_TRUE(absl::IsCancelled(waiting.get()));
  EXPECT_TRUE(absl::IsCancelled(move(Transfer::kSend)));
}

TEST_F(SharedMemoryGroupTest, OneRankElsewhereLeavesAllWithout) {
  Join({"here", "here", "there"});
  EXPECT_THAT(links_, Each(IsNull()));
}

// As when rank 0's numbers name another process's file in this container.
TEST_F(SharedMemoryGroupTest, AFileWithAnotherLabelIsNotTaken) {
  in_transit_ = [](std::string& value) {
    if (value.starts_with("here\n")) value += "0";
  };
  Join({"here", "here"});
  EXPECT_THAT(links_, Each(IsNull()));
}

}  // namespace
}  // namespace plimsoll
