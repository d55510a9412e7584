#include <arpa/inet.h>
#include <sys/socket.h>

#include <deque>
#include <future>

#include "absl/strings/str_split.h"
#include "base/descriptor.h"
#include "tests/support/status_matchers.h"
#include "worker/links/gloo_communicator.h"

namespace plimsoll {
namespace {

Descriptor CallAndSend(int port, std::string_view bytes) {
  Descriptor caller(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in to{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  EXPECT_EQ(connect(caller.get(), reinterpret_cast<const sockaddr*>(&to), sizeof(to)), 0);
  EXPECT_EQ(send(caller.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), bytes.size());
  return caller;
}

TEST(GlooGroupTest, StrangersWhoCallFirstAreNotTakenForPeers) {
  constexpr int kRanks = 3;
  std::mutex mutex;
  std::deque<Descriptor> strangers;
  // Each port is called before the peer that it is meant for can know of it.
  Rendezvous rendezvous([&](const std::string& key, const std::string& invitation) {
    if (const std::vector<std::string> words = absl::StrSplit(invitation, ' '); words.size() > 1) {
      const std::lock_guard lock(mutex);
      const int port = std::stoi(words[1]);
      CallAndSend(port, "hangs up");
      for (const size_t bytes : {0, 5, 32, 4096}) {
        strangers.push_back(CallAndSend(port, std::string(bytes, '\0')));
      }
    }
    rendezvous.Deliver(key, invitation);
  });
  std::unique_ptr<Communicator> links[kRanks];
  std::vector<std::future<absl::StatusOr<float>>> sums;
  for (int rank = 0; rank < kRanks; ++rank) {
    sums.push_back(std::async(std::launch::async, [&, rank]() -> absl::StatusOr<float> {
      ASSIGN_OR_RETURN(links[rank], JoinGlooGroup(rendezvous, "group", "127.0.0.1", rank, kRanks));
      float scratch[kRanks];
      float value = rank + 1;
      links[rank]->LendScratch(scratch);
      RETURN_IF_ERROR(links[rank]->AllReduce(&value, 1));
      return value;
    }));
  }
  for (auto& pending : sums) {
    ASSERT_OK_AND_ASSIGN(const float sum, pending.get());
    EXPECT_EQ(sum, 6);
  }
  EXPECT_EQ(strangers.size(), 12);
}

}  // namespace
}  // namespace plimsoll
