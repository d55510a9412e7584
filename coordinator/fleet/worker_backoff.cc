#include "coordinator/fleet/worker_backoff.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "base/log.h"

namespace plimsoll {
namespace {

constexpr absl::Duration kFirstPause = absl::Seconds(5);
constexpr int kMostDoublings = 7;
constexpr absl::Duration kLongestPauseWhenNeeded = absl::Seconds(10);
constexpr absl::Duration kForgottenAfter = absl::Minutes(10);
// A worker is lost through no fault of its own too: to a peer, a request or the network.
constexpr int kLossesWithoutPause = 2;

absl::Duration Pause(int failures) {
  return failures < 1 ? absl::ZeroDuration()
                      : kFirstPause * (1 << std::min(failures - 1, kMostDoublings));
}

}  // namespace

void WorkerBackoff::SetAside(WorkerId id, std::string_view reason, absl::Time now) {
  Record& record = AddFailure(id, now);
  record.until = now + Pause(record.failures);
  Suspend(id, reason, now, record.until);
}

void WorkerBackoff::NoteLoss(WorkerId id, absl::Time now) {
  Record& record = AddFailure(id, now);
  record.until = std::max(record.until, now + Pause(record.failures - kLossesWithoutPause));
}

// From the second crash on the others get their turn, which shows whether the device or a request
// is at fault.
void WorkerBackoff::NoteCrash(const std::string& device, absl::Time now) {
  Forget(now);
  Record& record = records_[device];
  record.until = std::max(record.until, ++record.crashes > 1 ? now + kFirstPause : now);
}

void WorkerBackoff::Admit(WorkerId id, absl::Time now) {
  Forget(now);
  const Record record = RecordOf(id);
  if (record.until <= now) return;
  Suspend(id, fmt::format("it has failed or been lost {} times lately", record.failures), now,
          record.until);
}

bool WorkerBackoff::IsDoubtful(WorkerId id) const { return RecordOf(id).was_set_aside; }

void WorkerBackoff::NoteServing(WorkerId id) {
  Record& record = records_[KeyOf(id)];
  record.has_served = true;
  record.link_failures = 0;
}

void WorkerBackoff::NoteLinkFailure(const std::vector<WorkerId>& suspects) {
  std::set<Key> keys;  // A host's CPU devices have one record.
  for (const WorkerId id : suspects) keys.insert(KeyOf(id));
  for (const Key& key : keys) ++records_[key].link_failures;
}

std::optional<WorkerId> WorkerBackoff::BlameForLink(const std::vector<WorkerId>& suspects,
                                                    WorkerId reporter) {
  if (suspects.empty()) return std::nullopt;
  // Among equals the blame goes round, so that a wrong guess is not made for ever.
  const WorkerId likeliest = std::ranges::max(suspects, {}, [&](WorkerId id) {
    const Record record = RecordOf(id);
    return std::tuple(record.link_failures, !record.has_served, -record.times_blamed,
                      id == reporter);
  });
  if (RecordOf(likeliest).link_failures < 2) return std::nullopt;
  ++records_[KeyOf(likeliest)].times_blamed;
  return likeliest;
}

void WorkerBackoff::Pardon(WorkerId id) {
  Record& record = records_[KeyOf(id)];
  record.failures = std::max(record.failures - 1, 0);
  record.was_set_aside = record.failures > 0;
  record.until = roster_.at(id).set_aside_at;
  roster_.at(id).MakeIdle();
}

bool WorkerBackoff::Release(const std::vector<WorkerId>& ids, absl::Time now,
                            bool is_short_of_workers) {
  if (now >= forgets_at_) Forget(now);
  bool has_released = false;
  for (const WorkerId id : ids) {
    Member& member = roster_.at(id);
    if (!member.is_set_aside()) continue;
    if (now >= member.set_aside_until ||
        (is_short_of_workers && now >= member.set_aside_at + kLongestPauseWhenNeeded)) {
      member.MakeIdle();
      has_released = true;
    }
  }
  return has_released;
}

WorkerBackoff::Key WorkerBackoff::KeyOf(WorkerId id) const {
  return DeviceKey(roster_.at(id).hello);
}

WorkerBackoff::Record WorkerBackoff::RecordOf(WorkerId id) const {
  const auto found = records_.find(KeyOf(id));
  return found == records_.end() ? Record{} : found->second;
}

void WorkerBackoff::Forget(absl::Time now) {
  forgets_at_ = now + absl::Seconds(10);
  const auto is_old = [now](const Record& record) { return now - record.until > kForgottenAfter; };
  std::set<Key> present;
  for (const WorkerId id : roster_.All()) present.insert(KeyOf(id));
  std::erase_if(records_, [&](const auto& entry) {
    return is_old(entry.second) && !present.contains(entry.first);
  });
  for (auto& [key, record] : records_) {
    if (!is_old(record)) continue;
    record.failures = 0;
    record.crashes = 0;
    record.was_set_aside = false;
  }
}

WorkerBackoff::Record& WorkerBackoff::AddFailure(WorkerId id, absl::Time now) {
  Forget(now);
  Record& record = records_[KeyOf(id)];
  ++record.failures;
  return record;
}

void WorkerBackoff::Suspend(WorkerId id, std::string_view reason, absl::Time now,
                            absl::Time until) {
  records_[KeyOf(id)].was_set_aside = true;
  Member& member = roster_.at(id);
  member.status.Clear();
  member.status.set_state(v1::WORKER_STATE_SET_ASIDE);
  member.status.set_error(Printable(reason));
  member.set_aside_at = now;
  member.set_aside_until = until;
}

}  // namespace plimsoll
