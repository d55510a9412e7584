// One epoch of a Deployment: survey, connect, load, serve.
#include <algorithm>
#include <utility>

#include "absl/strings/str_replace.h"
#include "base/log_format.h"
#include "base/status.h"
#include "coordinator/deployment/deployment.h"
#include "planner/report/report.h"

namespace plimsoll {
namespace {

constexpr int kMaxReplansForLinks = 3;
// Memory that others held may be free by then.
constexpr absl::Duration kResurveyPeriod = absl::Seconds(10);

// For a worker outside the plan: with no links and no key, it only drops its shard.
v1::CoordinatorMessage Release() {
  v1::CoordinatorMessage message;
  message.mutable_connect();
  return message;
}

}  // namespace

// Every worker drops its links, which frees any that is waiting for a lost peer.
void Deployment::EndEpoch(Phase next, std::string detail) {
  if (phase_ == Phase::kServing) stalls_.Stop();
  epoch_.set_number(epoch_.number() + 1);
  SetLogEpoch(epoch());
  phase_ = next;
  detail_ = std::move(detail);
  retry_at_ = absl::InfiniteFuture();
  better_context_.reset();
  prefetching_.clear();
  context_without_leavers_.reset();
  is_winding_down_ = false;
  v1::CoordinatorMessage survey;
  survey.mutable_survey();
  for (const WorkerId id : roster_.All()) {
    Member& member = roster_.at(id);
    member.report.reset();
    member.prefetch_key.clear();
    member.is_prefetching = false;
    member.last_progress = now_;
    if (!member.is_set_aside()) member.MakeIdle();
    Send(id, survey);
  }
}

void Deployment::Survey() {
  if (!fatal_.ok()) return;
  surveyed_ = roster_.Usable();
  // One that could not fetch a shard tries again while the others serve, if they can.
  const auto cannot_fetch = [this](WorkerId id) { return roster_.at(id).cannot_fetch; };
  if (!is_short_of_workers_ && !std::ranges::all_of(surveyed_, cannot_fetch)) {
    std::erase_if(surveyed_, cannot_fetch);
  }
  considered_ = {surveyed_.begin(), surveyed_.end()};
  int64_t ready = std::ssize(surveyed_);
  const int needed = has_served() ? 1 : options_.wait_for + options_.wait_for_spill;
  if (!has_served() && options_.roster_is_complete) {
    const int64_t for_spill = std::ranges::count_if(surveyed_, [this](WorkerId id) {
      return roster_.at(id).hello.device().id() == kSpillCpuId;
    });
    ready = std::min<int64_t>(ready - for_spill, options_.wait_for) +
            std::min<int64_t>(for_spill, options_.wait_for_spill);
  }
  if (ready < needed) {
    is_short_of_workers_ = true;
    std::string detail = fmt::format("waiting for workers: {} of {} devices are ready{}", ready,
                                     needed, WhatIsMissing());
    if (phase_ == Phase::kWaiting) {
      detail_ = std::move(detail);
      retry_at_ = absl::InfiniteFuture();
    } else {
      EndEpoch(Phase::kWaiting, std::move(detail));
    }
    return;
  }
  EndEpoch(Phase::kSurveying, "measuring the devices' memory");
  awaited_ = {surveyed_.begin(), surveyed_.end()};
}

// Takes a worker's answer to the phase in hand. The last one starts the next phase.
void Deployment::OnPhaseReply(WorkerId id, const v1::WorkerMessage& message) {
  Member& member = roster_.at(id);
  const auto finishes = [&](Phase phase) { return phase_ == phase && awaited_.erase(id) > 0; };
  if (message.has_report()) {
    member.report = message.report();
    member.served_epoch.reset();
    if (finishes(Phase::kSurveying)) {
      if (awaited_.empty()) Connect();
    } else if (phase_ >= Phase::kConnecting && member.report->shard_bytes() > 0) {
      Send(id, Release());
    }
  } else if (message.has_connected() && finishes(Phase::kConnecting)) {
    if (SeatOf(id) && message.connected().link_bytes() > 0) {
      member.link_bytes = message.connected().link_bytes();
    }
    if (awaited_.empty()) Load();
  } else if (message.has_loaded() && finishes(Phase::kLoading)) {
    member.status.set_state(v1::WORKER_STATE_READY);
    member.status.set_allocated_bytes(message.loaded().allocated_bytes());
    if (awaited_.empty()) StartServing();
  }
}

absl::Status Deployment::MakeAssignment() {
  ASSIGN_OR_RETURN(assignment_, chooser_.Choose(surveyed_));
  if (assignment_->plan.fits) return absl::OkStatus();
  return ResourceExhausted("{} does not fit: {}{}", model_.spec.name, assignment_->plan.problem,
                           WhatIsMissing());
}

void Deployment::Connect() {
  roster_.PoolReports();
  absl::Status planned = MakeAssignment();
  if (absl::IsResourceExhausted(planned) && !links_were_forgotten_) {
    // NCCL keeps some of what its links took, and that is now missing from the free memory as well.
    // Connecting will measure what new links really add.
    for (const WorkerId id : surveyed_) {
      std::optional<int64_t>& link_bytes = roster_.at(id).link_bytes;
      if (!link_bytes) continue;
      link_bytes = 0;
      links_were_forgotten_ = true;
    }
    if (links_were_forgotten_) planned = MakeAssignment();
  }
  is_short_of_workers_ = !planned.ok();
  if (!planned.ok()) {
    Abandon(planned, now_);
    --failures_in_a_row_;  // Nothing was tried.
    retry_at_ = now_ + kResurveyPeriod;
    return;
  }
  phase_ = Phase::kConnecting;
  detail_ = "connecting the workers to each other";
  for (const WorkerId id : roster_.All()) {
    Member& member = roster_.at(id);
    v1::CoordinatorMessage message = Release();
    if (const std::optional<Assignment::Seat> seat = SeatOf(id)) {
      *message.mutable_connect() = assignment_->ConnectFor(*seat, model_.spec, roster_);
      connects_over_rdma_ = message.connect().uses_rdma() && message.connect().spans_hosts();
      message.mutable_connect()->set_shard_key(chooser_.ShardKey(*assignment_, *seat));
      member.status.set_state(v1::WORKER_STATE_CONNECTING);
    } else if (!member.report || member.report->shard_bytes() == 0) {
      continue;
    }
    // The plan counts on the memory of every shard that is not kept, so all go before any Load.
    if (member.report->shard_key() != message.connect().shard_key()) member.report->Clear();
    Send(id, std::move(message));
    awaited_.insert(id);
  }
}

// A fabric that is set up wrongly shows as an error or a hang while connecting, and TCP may work.
void Deployment::SuspectRdma() {
  if (phase_ != Phase::kConnecting || !std::exchange(connects_over_rdma_, false)) return;
  // Once may be a worker that was killed, or that restarted to change its settings.
  if (++rdma_failures_in_a_row_ < 2) return;
  roster_.GiveUpRdma();
  failures_in_a_row_ = 0;
  Note(
      LogLevel::kWarning,
      "the workers did not connect over InfiniBand or RoCE, so NCCL will use TCP, which is slower, "
      "until the coordinator restarts; NCCL_DEBUG=INFO shows why");
}

void Deployment::Load() {
  connects_over_rdma_ = false;
  rdma_failures_in_a_row_ = 0;
  // The plan was made with an estimate of what NCCL takes. Now that is measured, plan again.
  const std::vector<Assignment::Seat> connected = assignment_->seats;
  if (std::ranges::any_of(connected, [&](const Assignment::Seat& seat) {
        return roster_.at(seat.worker).link_bytes.has_value();
      })) {
    const Assignment estimated = *assignment_;
    const absl::Status planned = MakeAssignment();
    if (!planned.ok()) return Abandon(planned, now_);
    // What NCCL takes for a longer message than it has carried is still unmeasured.
    if (assignment_->seats != connected ||
        assignment_->plan.limits.step_tokens > estimated.plan.limits.step_tokens) {
      if (++replans_for_links_ <= kMaxReplansForLinks) return Survey();
      // The measurements keep changing the best split. Each worker still checks that it has room.
      assignment_ = estimated;
    }
  }
  phase_ = Phase::kLoading;
  detail_ = "loading the model";
  last_load_progress_ = now_;
  chooser_.NoteLoading(*assignment_);
  int kept_shards = 0;
  for (const Assignment::Seat& seat : assignment_->seats) {
    Member& member = roster_.at(seat.worker);
    v1::CoordinatorMessage message;
    *message.mutable_load() = assignment_->LoadFor(seat, model_);
    message.mutable_load()->set_shard_key(chooser_.ShardKey(*assignment_, seat));
    kept_shards += member.report->shard_key() == message.load().shard_key();
    Send(seat.worker, std::move(message));
    member.status.set_state(v1::WORKER_STATE_LOADING);
    awaited_.insert(seat.worker);
  }
  if (!has_served()) return;
  if (assignment_->plan.options.stage_widths != options_.plan.stage_widths) {
    Note(LogLevel::kWarning,
         fmt::format("the {} devices that remain cannot form --stages {}; choosing another split",
                     surveyed_.size(), StagesName(options_.plan.stage_widths)));
  }
  if (const int kept = assignment_->plan.options.concurrency; kept < options_.plan.concurrency) {
    Note(LogLevel::kWarning,
         fmt::format("lowering the concurrency from {} to {}, for a context of {} tokens",
                     options_.plan.concurrency, kept, assignment_->plan.limits.context));
  }
  const std::string summary = Summary(assignment_->plan, model_.spec, assignment_->cluster);
  Note(LogLevel::kWarning,
       fmt::format("new plan, with {} of {} shards already loaded: {}", kept_shards,
                   connected.size(), absl::StrReplaceAll(summary, {{"\n", " "}})));
}

void Deployment::StartServing() {
  phase_ = Phase::kServing;
  detail_ = fmt::format("serving with a context of {} tokens", assignment_->plan.limits.context);
  recoveries_ += std::exchange(is_recovering_, false) && has_served();
  chooser_.NoteServing(*assignment_);
  stalls_.Start(assignment_->StallLimit(), now_);
  replans_for_links_ = 0;
  links_were_forgotten_ = false;
  failures_in_a_row_ = 0;
  last_failure_had_culprit_ = false;
  lost_devices_.clear();
  Note(LogLevel::kInfo, detail_);
  for (const Assignment::Seat& seat : assignment_->seats) {
    backoff_.NoteServing(seat.worker);
    roster_.at(seat.worker).served_epoch = epoch();
    roster_.at(seat.worker).cannot_fetch = false;
    if (roster_.at(seat.worker).vitals.leaving()) ConsiderLeavers();
  }
}

std::string Deployment::WhatIsMissing() const {
  std::string missing;
  for (const std::string& device : lost_devices_) missing += fmt::format("; {} was lost", device);
  return missing + roster_.SetAsideReasons();
}

}  // namespace plimsoll
