#include "coordinator/fleet/fleet.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/log_format.h"
#include "base/status.h"
#include "proto/liveness.h"

namespace plimsoll {
namespace {

// A longer gap between ticks means that the coordinator itself was stopped or starved.
constexpr absl::Duration kLongestTick = absl::Seconds(1);
constexpr size_t kMostLostProcesses = 256;

void SendHeartbeat(const Member& member) {
  auto message = std::make_shared<v1::CoordinatorMessage>();
  message->mutable_heartbeat();
  member.link->Send(std::move(message));
}

}  // namespace

absl::StatusOr<WorkerId> Fleet::Join(const v1::Hello& hello, WorkerConnection* link) {
  // One that was only frozen or cut off has survived that epoch, whatever it dies of later.
  std::erase_if(lost_processes_, [&](const LostProcess& process) {
    return process.host == hello.host() && process.supervisor_pid == hello.supervisor_pid() &&
           process.pid == hello.pid();
  });
  if (hello.crashed_pid() != 0) NoteCrashBefore(hello);
  ASSIGN_OR_RETURN(const WorkerId id, roster_.Add(hello, link, now_));
  Member& member = roster_.at(id);
  Note(LogLevel::kInfo,
       fmt::format("{} joined from {}: {}", member.Name(), hello.address(), hello.device().name()));
  backoff_.Admit(id, now_);
  if (member.is_set_aside()) {
    Note(LogLevel::kWarning,
         fmt::format("{} is set aside: {}", member.Name(), member.status.error()));
  }
  SendHeartbeat(member);  // The first tells the worker that it is accepted.
  Lease(id, *lessee_);
  return id;
}

void Fleet::Lease(WorkerId id, Lessee& lessee) {
  roster_.Lease(id, &lessee);
  lessee.OnLeased(id);
}

void Fleet::Forget(const Lessee& lessee) {
  for (LostProcess& process : lost_processes_) {
    if (process.lessee == &lessee) process.lessee = lessee_;
  }
}

void Fleet::Receive(WorkerId id, const v1::WorkerMessage& message) {
  if (!roster_.contains(id)) return;
  Member& member = roster_.at(id);
  member.last_heard = now_;
  if (message.has_heartbeat()) OnHeartbeat(member, message.heartbeat());
  if (message.epoch().incarnation() == incarnation()) member.lessee->OnMessage(id, message);
}

void Fleet::Lose(WorkerId id, std::string_view reason) {
  if (!roster_.contains(id)) return;
  const Member& member = roster_.at(id);
  if (member.served_epoch) {
    if (lost_processes_.size() == kMostLostProcesses) lost_processes_.pop_front();
    lost_processes_.push_back({member.hello.host(), member.hello.supervisor_pid(),
                               member.hello.pid(), *member.served_epoch, member.lessee});
  }
  member.lessee->OnLost(id, reason);
}

absl::Duration Fleet::Tick() {
  const absl::Duration gap = now_ - std::exchange(last_tick_, now_);
  const bool heartbeat_is_due = now_ - last_heartbeat_ >= kHeartbeatPeriod;
  if (heartbeat_is_due) last_heartbeat_ = now_;
  for (const WorkerId id : roster_.All()) {
    Member& member = roster_.at(id);
    if (gap > kLongestTick) {  // While the coordinator was not listening, silence proves nothing.
      member.last_heard = std::min(member.last_heard + (gap - kLongestTick), now_);
      member.last_progress = now_;
    }
    if (heartbeat_is_due) SendHeartbeat(member);
    const absl::Duration limit = member.status.state() == v1::WORKER_STATE_DOWNLOADING
                                     ? kLongestSilence
                                     : kLongestWorkerSilence;
    if (now_ - member.last_heard > limit) {
      Lose(id, fmt::format("silent for {}", absl::FormatDuration(limit)));
    }
  }
  return std::clamp(gap, absl::ZeroDuration(), kLongestTick);
}

std::vector<WorkerId> Fleet::LeasedTo(const Lessee& lessee) const {
  return roster_.LeasedTo(&lessee);
}

std::vector<WorkerId> Fleet::UsableBy(const Lessee& lessee) const {
  std::vector<WorkerId> ids = LeasedTo(lessee);
  std::erase_if(ids, [this](WorkerId id) { return !roster_.IsUsable(id); });
  return ids;
}

v1::Epoch Fleet::NewEpoch() {
  latest_epoch_.set_number(latest_epoch_.number() + 1);
  SetLogEpoch(latest_epoch_.number());
  return latest_epoch_;
}

void Fleet::Send(WorkerId id, const v1::Epoch& epoch, v1::CoordinatorMessage message) {
  *message.mutable_epoch() = epoch;
  roster_.at(id).link->Send(std::make_shared<const v1::CoordinatorMessage>(std::move(message)));
}

void Fleet::Dismiss(WorkerId id) {
  roster_.at(id).link->Close();
  roster_.Remove(id);
}

void Fleet::Note(LogLevel level, std::string_view text) {
  journal_.Add(now_, latest_epoch_.number(), level, text);
}

// A closed stream does not say why. Only the process's parent knows, and tells its next child.
void Fleet::NoteCrashBefore(const v1::Hello& hello) {
  const auto is_predecessor = [&](const std::string& host, int supervisor_pid, int pid) {
    return host == hello.host() && supervisor_pid == hello.supervisor_pid() &&
           pid == hello.crashed_pid();
  };
  for (const WorkerId id : roster_.All()) {
    const v1::Hello& other = roster_.at(id).hello;
    if (is_predecessor(other.host(), other.supervisor_pid(), other.pid())) {
      Lose(id, "its process crashed");
    }
  }
  const auto lost = std::ranges::find_if(lost_processes_, [&](const LostProcess& process) {
    return is_predecessor(process.host, process.supervisor_pid, process.pid);
  });
  if (lost == lost_processes_.end()) return;
  backoff_.NoteCrash(DeviceKey(hello), now_);
  lost->lessee->OnCrash(lost->epoch, DeviceKey(hello));
  lost_processes_.erase(lost);
}

void Fleet::OnHeartbeat(Member& member, const v1::Heartbeat& vitals) {
  const v1::Heartbeat before = std::exchange(member.vitals, vitals);
  if (vitals.progress() != before.progress()) member.last_progress = now_;
  if (vitals.leaving() && !before.leaving()) {
    Note(LogLevel::kInfo, fmt::format("{} asks to leave", member.Name()));
  }
}

}  // namespace plimsoll
