#include "coordinator/probation.h"

#include <algorithm>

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

void Probation::SetAside(WorkerId id, std::string_view reason, absl::Time now) {
  Record& record = AddFailure(id, now);
  record.until = now + Pause(record.failures);
  Suspend(id, reason, now, record.until);
}

void Probation::NoteLoss(WorkerId id, absl::Time now) {
  Record& record = AddFailure(id, now);
  record.until = now + Pause(record.failures - kLossesWithoutPause);
}

void Probation::Admit(WorkerId id, absl::Time now) {
  const auto found = records_.find(KeyOf(id));
  if (found == records_.end() || found->second.until <= now) return;
  const Record& record = found->second;
  Suspend(id, fmt::format("it has failed or been lost {} times lately", record.failures), now,
          record.until);
}

std::optional<WorkerId> Probation::BlameForLink(const std::vector<WorkerId>& suspects,
                                                WorkerId reporter) {
  if (suspects.empty()) return std::nullopt;
  for (const WorkerId id : suspects) ++roster_.at(id).link_failures;
  // Among equals the blame goes round, so that a wrong guess is not made for ever.
  const WorkerId likeliest = std::ranges::max(suspects, {}, [&](WorkerId id) {
    const Member& member = roster_.at(id);
    const auto record = records_.find(KeyOf(id));
    return std::tuple(member.link_failures, !member.has_served,
                      record == records_.end() ? 0 : -record->second.failures, id == reporter);
  });
  if (roster_.at(likeliest).link_failures < 2) return std::nullopt;
  return likeliest;
}

bool Probation::Release(absl::Time now, bool is_short_of_workers) {
  bool has_released = false;
  for (const WorkerId id : roster_.All()) {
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

Probation::Key Probation::KeyOf(WorkerId id) const {
  const v1::Hello& hello = roster_.at(id).hello;
  return {hello.host(), hello.address(), hello.supervisor_pid(), hello.device().id()};
}

Probation::Record& Probation::AddFailure(WorkerId id, absl::Time now) {
  std::erase_if(records_,
                [now](const auto& entry) { return now - entry.second.until > kForgottenAfter; });
  Record& record = records_[KeyOf(id)];
  ++record.failures;
  return record;
}

void Probation::Suspend(WorkerId id, std::string_view reason, absl::Time now, absl::Time until) {
  Member& member = roster_.at(id);
  member.status.Clear();
  member.status.set_state(v1::WORKER_STATE_SET_ASIDE);
  member.status.set_error(Printable(reason));
  member.set_aside_at = now;
  member.set_aside_until = until;
}

}  // namespace plimsoll
