#include "worker/links/peer_to_peer.h"

#include <cstdlib>
#include <mutex>
#include <set>
#include <tuple>

#include "base/log.h"
#include "base/status.h"
#include "doctor/findings.h"
#include "worker/process/child_process.h"
#include "worker/process/host_facts.h"

namespace plimsoll {

bool UsesPeerToPeer() { return absl::NullSafeStringView(std::getenv("NCCL_P2P_DISABLE")) != "1"; }

void ExitWithoutPeerToPeer(std::string_view symptom) {
  const v1::Finding cause = PeerToPeerFinding(ScanPciBus().iommu_translates);
  LogWarning("{}: {}; {}", symptom, cause.summary(), cause.cure());
  std::_Exit(kExitWithoutPeerToPeer);
}

void NoteCardLink(const std::string& from, const std::string& to,
                  const absl::StatusOr<LinkSpeed>& result) {
  const LinkSpeed speed = result.value_or(LinkSpeed{});
  // Notes are kept for the life of the process, which may connect in any number of epochs.
  static std::mutex mutex;
  static std::set<std::tuple<std::string, std::string, bool>> told;
  const std::lock_guard lock(mutex);
  if (!told.emplace(from, to, speed.bytes_per_second > 0).second) return;
  v1::DeviceNotes notes;
  v1::LinkTest& link = *notes.add_links();
  link.set_from_end(from);
  link.set_to_end(to);
  link.set_bytes_per_second(speed.bytes_per_second);
  link.set_latency_seconds(speed.latency_seconds);
  link.set_error(Message(result.status()));
  LeaveNote(notes.SerializeAsString());
}

absl::Status HungTransfer(absl::Duration limit) {
  return DeadlineExceeded("a test transfer hung for {}", absl::FormatDuration(limit));
}

}  // namespace plimsoll
