#include "coordinator/replica/assignment.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/status.h"
#include "proto/liveness.h"
#include "proto/shard_spec.h"

namespace plimsoll {
namespace {

bool IsOnGpus(const Stage& stage) { return stage.ranks.front().shard.kind == DeviceKind::kCuda; }

void SetLink(std::string name, int rank, int size, bool on_device, v1::LinkSpec* link) {
  link->set_name(std::move(name));
  link->set_rank(rank);
  link->set_size(size);
  link->set_on_device(on_device);
}

// The sender, in stage `from`, is rank 0 of an edge.
void SetEdge(const Plan& plan, int from, int rank, v1::LinkSpec* link) {
  SetLink(fmt::format("edge {}", from), rank, 2,
          IsOnGpus(plan.stages[from]) && IsOnGpus(plan.stages[from + 1]), link);
}

// A worker's own limit, for when the coordinator sees progress elsewhere. GPUs get one near their
// speed. The margin covers attention at a long context, which the prediction leaves out.
absl::Duration StepTimeout(const Plan& plan) {
  if (!std::ranges::all_of(plan.stages, IsOnGpus) || plan.spills()) return kLongestStep;
  const double tokens_in_flight = 1.0 * plan.limits.step_tokens * (plan.stages.size() + 1);
  const absl::Duration expected =
      absl::Seconds(tokens_in_flight / plan.predicted.prefill_tokens_per_second);
  return std::clamp(100 * expected, absl::Minutes(1), kLongestStep);
}

}  // namespace

Assignment Assignment::Of(Plan plan, const WorkersSnapshot& workers) {
  Assignment assignment{.cluster = workers.cluster, .plan = std::move(plan)};
  if (!assignment.plan.fits) return assignment;
  for (int stage = 0; stage < std::ssize(assignment.plan.stages); ++stage) {
    for (const Placement& placement : assignment.plan.stages[stage].ranks) {
      assignment.seats.push_back({workers.ids[placement.device], stage, placement.shard.rank});
    }
  }
  const std::vector<int64_t> borrowed = BorrowedBytes(assignment.cluster, assignment.plan);
  for (size_t device = 0; device < borrowed.size(); ++device) {
    if (borrowed[device] > 0) assignment.lenders[workers.ids[device]] = borrowed[device];
  }
  return assignment;
}

std::vector<WorkerId> Assignment::Workers() const {
  std::vector<WorkerId> workers;
  for (const Seat& seat : seats) workers.push_back(seat.worker);
  return workers;
}

std::optional<Assignment::Seat> Assignment::SeatOf(WorkerId worker) const {
  const auto found = std::ranges::find(seats, worker, &Seat::worker);
  if (found == seats.end()) return std::nullopt;
  return *found;
}

const Placement& Assignment::PlacementOf(const Seat& seat) const {
  return plan.stages[seat.stage].ranks[seat.rank];
}

WorkerId Assignment::sampler() const {
  return seats[seats.size() - plan.stages.back().ranks.size()].worker;
}

absl::Duration Assignment::StallLimit() const {
  // A CPU shows progress all the time, and a GPU only when it is waited for.
  if (std::ranges::none_of(plan.stages, IsOnGpus)) return kLongestStall;
  const double step_seconds = plan.limits.step_tokens / plan.predicted.prefill_tokens_per_second;
  return kLongestStall + absl::Seconds(std::floor(2 * step_seconds));
}

v1::Connect Assignment::ConnectFor(const Seat& seat, const ModelSpec& model,
                                   const Roster& roster) const {
  v1::Connect connect;
  const Stage& stage = plan.stages[seat.stage];
  if (stage.ranks.size() > 1) {
    SetLink(fmt::format("stage {}", seat.stage), seat.rank, std::ssize(stage.ranks),
            IsOnGpus(stage), connect.mutable_group());
  }
  if (seat.rank == 0 && seat.stage > 0) {
    SetEdge(plan, seat.stage - 1, /*rank=*/1, connect.mutable_previous());
  }
  if (seat.rank == 0 && seat.stage + 1 < std::ssize(plan.stages)) {
    SetEdge(plan, seat.stage, /*rank=*/0, connect.mutable_next());
  }
  const std::vector<WorkerId> peers = Workers();
  connect.set_address(roster.AddressAmong(seat.worker, peers));
  connect.set_shares_device(roster.SharesDevice(seat.worker));
  connect.set_spans_hosts(roster.SpansHosts(peers));
  connect.set_uses_rdma(roster.CanUseRdma(peers));
  ToProto(plan.limits, connect.mutable_limits());
  connect.set_message_bytes(sizeof(float) * plan.limits.step_tokens * model.stream_width());
  return connect;
}

v1::Load Assignment::LoadFor(const Seat& seat, const Model& model) const {
  v1::Load load;
  load.set_source(model.source);
  load.set_fingerprint(model.fingerprint);
  load.set_adapter_source(model.adapter_source);
  load.set_draft_source(model.draft_source);
  if (const auto type = model.spec.quantised_on_load) load.set_quantize(static_cast<int>(*type));
  ToProto(PlacementOf(seat).shard, load.mutable_shard());
  ToProto(plan.limits, load.mutable_limits());
  load.set_step_timeout_seconds(absl::ToDoubleSeconds(StepTimeout(plan)));
  load.set_arena_bytes(PlacementOf(seat).arena_bytes());
  load.set_host_arena_bytes(PlacementOf(seat).host_bytes);
  for (const Placement& peer : plan.stages[seat.stage].ranks) {
    ToProto(peer.shard.vocab, load.add_stage_vocab());
  }
  return load;
}

}  // namespace plimsoll
