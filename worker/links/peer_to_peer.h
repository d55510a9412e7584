// ACS, an IOMMU or a driver can make transfers between a host's cards hang or arrive damaged, with
// no error. The cure is a new process in which NCCL goes through host memory.
#ifndef PLIMSOLL_WORKER_LINKS_PEER_TO_PEER_H_
#define PLIMSOLL_WORKER_LINKS_PEER_TO_PEER_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "worker/links/link_speed.h"

namespace plimsoll {

// The exit status with which a device's process asks that its host's be restarted with this set.
inline constexpr int kExitWithoutPeerToPeer = 76;
inline constexpr std::string_view kWithoutPeerToPeer = "NCCL_P2P_DISABLE=1";

// The transfer takes milliseconds, but the first also connects, which can take seconds.
inline constexpr absl::Duration kLongestTestTransfer = absl::Seconds(15);

bool UsesPeerToPeer();
// Logs the symptom with its likely cause and cure.
[[noreturn]] void ExitWithoutPeerToPeer(std::string_view symptom);

// Tells the parent process of a test between the cards with these UUIDs, unless it has been told.
void NoteCardLink(const std::string& from, const std::string& to,
                  const absl::StatusOr<LinkSpeed>& result);

// The error for a test transfer that has not ended within `limit`.
absl::Status HungTransfer(absl::Duration limit);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_LINKS_PEER_TO_PEER_H_
