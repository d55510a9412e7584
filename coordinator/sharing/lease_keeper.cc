#include "coordinator/sharing/lease_keeper.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "coordinator/fleet/holders.h"
#include "planner/cost/runtime_bytes.h"

namespace plimsoll {
namespace {

using ReplicaPhase = EpochMachine::Phase;

// For a daemon to start a process, and for that to open its device.
constexpr absl::Duration kLongestBooking = absl::Seconds(45);
// A process that crashed is back by then. A replica that had moved in with another model meanwhile
// would slow that for good.
constexpr absl::Duration kWaitBeforeSharing = absl::Seconds(5);
constexpr absl::Duration kPauseBeforeTryingAgain = absl::Seconds(30);
constexpr absl::Duration kOfferPeriod = absl::Seconds(1);

}  // namespace

void LeaseKeeper::Book(Deployment& deployment, DeployedReplica& one, const std::string& device,
                       int64_t claimed_bytes) {
  const JoinedDevice& joined = roster_.devices().at(device);
  one.leases.tried.insert(joined.serial);
  if (const std::optional<WorkerId> spare = SpareFor(deployment, joined)) {
    return Give(deployment, one, *spare, claimed_bytes);
  }
  bookings_.push_back({&deployment, &one, device, claimed_bytes, fleet_.now() + kLongestBooking});
  // The one that was heard from last is the surest to be alive.
  const WorkerId asked = std::ranges::max(joined.workers, {}, [this](WorkerId id) {
    return std::pair(!pool_.IsRetiring(id), roster_.at(id).last_heard);
  });
  v1::CoordinatorMessage message;
  message.mutable_add_process();
  roster_.at(asked).link->Send(std::make_shared<const v1::CoordinatorMessage>(std::move(message)));
}

void LeaseKeeper::Give(const Deployment& deployment, DeployedReplica& one, WorkerId id,
                       int64_t claimed_bytes) {
  SetClaim(deployment, id, claimed_bytes);
  pool_.HandOut(id, one.replica);
}

void LeaseKeeper::FulfilBookings() {
  for (auto next = bookings_.begin(); next != bookings_.end();) {
    const auto place = next++;
    const Booking booking = *place;
    const auto device = roster_.devices().find(booking.device);
    const bool is_void = device == roster_.devices().end() || fleet_.now() > booking.deadline;
    const std::optional<WorkerId> spare =
        is_void ? std::nullopt : SpareFor(*booking.deployment, device->second);
    if (is_void || spare) bookings_.erase(place);
    if (spare) Give(*booking.deployment, *booking.replica, *spare, booking.claimed_bytes);
  }
}

void LeaseKeeper::Follow(Deployment& deployment, DeployedReplica& one) {
  const EpochMachine& epochs = one.replica.epochs();
  LeaseHistory& leases = one.leases;
  const bool has_moved_on =
      epochs.epoch() != leases.followed_epoch || epochs.phase() != leases.followed_phase;
  if (has_moved_on) leases.next_offer_at = absl::InfinitePast();
  if (has_moved_on && epochs.phase() >= ReplicaPhase::kLoading) SettleOnPlan(one);
  NoteLoss(one);
  for (const WorkerId id : epochs.Spares()) {
    if (roster_.at(id).is_set_aside()) {  // It gets another chance when its pause is over.
      leases.tried.erase(roster_.devices().at(roster_.at(id).device).serial);
    }
    one.replica.epochs().GiveUp(id);
    pool_.TakeBack(id);
  }
  if (!deployment.is_draining()) {
    Replenish(deployment, one);
    OfferNewcomers(deployment, one);
  }
  if (epochs.phase() == ReplicaPhase::kSurveying) ReserveForPlan(deployment, one);
  if (has_moved_on && epochs.is_short_of_workers() && epochs.has_served()) {
    // It keeps its place, and no more, while nothing fits.
    for (const WorkerId id : fleet_.LeasedTo(one.replica)) {
      roster_.at(id).claimed_bytes = std::min(roster_.at(id).claimed_bytes, leases.seat_bytes);
    }
  }
  leases.followed_epoch = epochs.epoch();
  leases.followed_phase = epochs.phase();
}

void LeaseKeeper::Drop(Deployment& deployment, DeployedReplica& one) {
  std::erase_if(bookings_, [&](const Booking& booking) { return booking.replica == &one; });
  for (const WorkerId id : fleet_.LeasedTo(one.replica)) pool_.TakeBack(id);
  deployment.DropReplica(one.id);
}

bool LeaseKeeper::IsOpen(const JoinedDevice& device) const {
  return std::ranges::all_of(device.workers, [this](WorkerId id) { return roster_.IsUsable(id); });
}

bool LeaseKeeper::IsIdle(const JoinedDevice& device) const {
  const std::string& key = roster_.at(device.workers.front()).device;
  return std::ranges::all_of(device.workers, [this](WorkerId id) { return pool_.Has(id); }) &&
         std::ranges::count(bookings_, key, &Booking::device) == 0;
}

bool LeaseKeeper::Uses(const Deployment& deployment, const JoinedDevice& device) const {
  const std::string& key = roster_.at(device.workers.front()).device;
  const auto is_its_booking = [&](const Booking& booking) {
    return booking.deployment == &deployment && booking.device == key;
  };
  const auto is_its_worker = [&](WorkerId id) {
    return !pool_.Has(id) && std::ranges::any_of(deployment.replicas(), [&](const auto& entry) {
      return &entry.second.replica == roster_.at(id).lessee;
    });
  };
  return std::ranges::any_of(bookings_, is_its_booking) ||
         std::ranges::any_of(device.workers, is_its_worker);
}

UnclaimedRoom LeaseKeeper::RoomOn(const JoinedDevice& device) const {
  const Member& any = roster_.at(device.workers.front());
  UnclaimedRoom room = roster_.RoomOn(device);
  for (const Booking& booking : bookings_) {
    if (booking.device != any.device) continue;
    const int64_t bytes = booking.claimed_bytes + any.hello.device().context_bytes();
    room = {room.of_memory - bytes, room.of_limit - bytes};
  }
  return room;
}

// A spare has paid for its CUDA context already.
int64_t LeaseKeeper::RoomForNewWorker(const JoinedDevice& device) const {
  const UnclaimedRoom room = RoomOn(device);
  const bool has_spare =
      std::ranges::any_of(device.workers, [this](WorkerId id) { return pool_.CanHandOut(id); });
  const int64_t context = roster_.at(device.workers.front()).hello.device().context_bytes();
  return std::max<int64_t>(std::min(room.of_memory + (has_spare ? context : 0), room.of_limit), 0);
}

int64_t LeaseKeeper::RoomToGrow(const Deployment& deployment, WorkerId id) const {
  const Member& member = roster_.at(id);
  const UnclaimedRoom room = RoomOn(roster_.devices().at(member.device));
  const int64_t uncounted = member.taken_bytes() > 0 ? 0 : member.hello.device().context_bytes();
  return std::max<int64_t>(
      std::min(room.of_memory, room.of_limit - uncounted) - ReserveOn(deployment, id), 0);
}

bool LeaseKeeper::IsKeptForItsModel(WorkerId id) const {
  const Member& member = roster_.at(id);
  return member.hello.has_label() && fleet_.now() < member.joined_at + kLongestWaitForHolders;
}

// One that holds the model's own shard, or else any that holds no other model's.
std::optional<WorkerId> LeaseKeeper::SpareFor(const Deployment& deployment,
                                              const JoinedDevice& device) const {
  std::optional<WorkerId> found;
  for (const WorkerId id : device.workers) {
    if (!pool_.CanHandOut(id)) continue;
    if (roster_.at(id).hello.label().model_name() == deployment.name()) return id;
    if (!IsKeptForItsModel(id)) found = id;
  }
  return found;
}

int64_t LeaseKeeper::ReserveOn(const Deployment& deployment, WorkerId id) const {
  const v1::DeviceReport& report = roster_.at(id).hello.device();
  Device device;
  device.kind = report.compute_capability() > 0 ? DeviceKind::kCuda : DeviceKind::kCpu;
  device.has_display = report.has_display();
  return ReserveBytes(device, deployment.options().plan);
}

// Every plan on a device leaves the same reserve free, so grants overlap by that and claims do not.
void LeaseKeeper::SetClaim(const Deployment& deployment, WorkerId id, int64_t bytes) {
  Member& member = roster_.at(id);
  member.claimed_bytes = bytes;
  member.granted_bytes = bytes + member.hello.device().context_bytes() + ReserveOn(deployment, id);
}

int LeaseKeeper::WorkersOf(const DeployedReplica& one) const {
  return static_cast<int>(std::ssize(fleet_.UsableBy(one.replica)) +
                          std::ranges::count(bookings_, &one, &Booking::replica));
}

int64_t LeaseKeeper::ClaimableBy(const Deployment& deployment, const JoinedDevice& device) const {
  const WorkerId any = device.workers.front();
  if (const std::optional<WorkerId> spare = SpareFor(deployment, device)) {
    return roster_.at(*spare).taken_bytes() + RoomToGrow(deployment, *spare);
  }
  return RoomForNewWorker(device) - roster_.at(any).hello.device().context_bytes() -
         ReserveOn(deployment, any);
}

void LeaseKeeper::NoteLoss(DeployedReplica& one) {
  LeaseHistory& leases = one.leases;
  if (std::ranges::all_of(leases.seated, [this](WorkerId id) { return roster_.IsUsable(id); })) {
    return;
  }
  leases.seated.clear();
  leases.tried.clear();
  leases.lacks_since = fleet_.now();
  leases.serial_at_loss = roster_.latest_serial();
  leases.next_offer_at = absl::InfinitePast();
}

void LeaseKeeper::Replenish(Deployment& deployment, DeployedReplica& one) {
  LeaseHistory& leases = one.leases;
  const EpochMachine& epochs = one.replica.epochs();
  if (fleet_.now() < leases.next_offer_at) return;
  leases.next_offer_at = fleet_.now() + kOfferPeriod;
  const bool is_booked = std::ranges::count(bookings_, &one, &Booking::replica) > 0;
  const bool fits_nowhere = epochs.is_short_of_workers() && epochs.has_served() && !is_booked;
  const int wanted = std::max(leases.full_size - WorkersOf(one), fits_nowhere ? 1 : 0);
  if (wanted == 0) return;

  // A process that it was given may have left before it was ever part of a plan.
  if (fits_nowhere && fleet_.now() - leases.lacks_since > kPauseBeforeTryingAgain) {
    leases.tried.clear();
    leases.lacks_since = fleet_.now() - kWaitBeforeSharing;
  }
  // In the order of preference.
  std::vector<std::tuple<bool, bool, int64_t, std::string>> offers;
  const bool may_move_in = fleet_.now() - leases.lacks_since >= kWaitBeforeSharing;
  for (const auto& [key, device] : roster_.devices()) {
    if (leases.tried.contains(device.serial) || !IsOpen(device)) continue;
    const Member& any = roster_.at(device.workers.front());
    if (any.hello.device().id() == kSpillCpuId && !deployment.options().plan.spill) continue;
    const bool is_idle = IsIdle(device);
    const std::optional<WorkerId> spare = SpareFor(deployment, device);
    const bool has_returned = spare || device.serial > leases.serial_at_loss;
    if (!(is_idle || has_returned || may_move_in) || Uses(deployment, device)) continue;
    const int64_t bytes = ClaimableBy(deployment, device);
    if (bytes <= 0 || (!is_idle && !fits_nowhere && bytes < leases.seat_bytes / 2)) continue;
    const bool holds_shard =
        spare && roster_.at(*spare).hello.label().model_name() == deployment.name();
    offers.emplace_back(holds_shard, is_idle, bytes, key);
  }
  std::ranges::sort(offers, std::greater());
  offers.resize(std::min<size_t>(offers.size(), wanted));
  // Another model may have lost the same device, so it takes only what it had, and a little more.
  const int64_t as_before = leases.seat_bytes + leases.seat_bytes / 32;
  for (const auto& [holds_shard, is_idle, bytes, key] : offers) {
    Book(deployment, one, key, std::min(bytes, as_before));
  }
  if (offers.empty() && fits_nowhere && may_move_in) TakeFromStrandedSibling(deployment, one);
}

// Two replicas that have each lost a part may make one whole.
void LeaseKeeper::TakeFromStrandedSibling(Deployment& deployment, DeployedReplica& one) {
  for (auto& [id, other] : deployment.replicas()) {
    const std::vector<WorkerId> theirs = fleet_.UsableBy(other.replica);
    if (!other.replica.epochs().is_short_of_workers() || theirs.empty() ||
        std::pair(WorkersOf(other), one.id) >= std::pair(WorkersOf(one), other.id)) {
      continue;
    }
    const int64_t bytes = roster_.at(theirs.front()).claimed_bytes;
    other.replica.epochs().GiveUp(theirs.front());
    pool_.TakeBack(theirs.front());
    return Give(deployment, one, theirs.front(), bytes);
  }
}

// A device that is new to the cluster may improve a plan. Under `auto` it makes a replica instead.
void LeaseKeeper::OfferNewcomers(Deployment& deployment, DeployedReplica& one) {
  LeaseHistory& leases = one.leases;
  if (leases.arrivals_seen == roster_.latest_serial() || !one.replica.epochs().is_serving()) return;
  const std::optional<int> replicas = deployment.options().plan.replicas;
  // A replica that is missing or lacks a worker has the first call.
  const auto is_lacking = [this](const auto& entry) {
    return WorkersOf(entry.second) < entry.second.leases.full_size;
  };
  if (replicas != std::ssize(deployment.replicas())) return;
  const int64_t seen = std::exchange(leases.arrivals_seen, roster_.latest_serial());
  if (std::ranges::any_of(deployment.replicas(), is_lacking)) return;
  std::vector<std::string> newcomers;
  for (const auto& [key, device] : roster_.devices()) {
    if (device.serial > seen && IsOpen(device) && IsIdle(device) && SpareFor(deployment, device)) {
      newcomers.push_back(key);
    }
  }
  for (const std::string& key : newcomers) {
    const int64_t bytes = ClaimableBy(deployment, roster_.devices().at(key));
    if (bytes > 0) Book(deployment, one, key, bytes);
  }
}

// A replica that has less than it needs may take all that is free. Any other plans within what it
// was granted before, so that a passing fault does not make it grow.
void LeaseKeeper::ReserveForPlan(const Deployment& deployment, DeployedReplica& one) {
  const EpochMachine& epochs = one.replica.epochs();
  if (std::exchange(one.leases.reserved_epoch, epochs.epoch()) == epochs.epoch()) return;
  const bool did_not_fit = epochs.assignment() && !epochs.assignment()->plan.fits;
  const bool needs_more = did_not_fit || WorkersOf(one) < one.leases.full_size;
  for (const WorkerId id : fleet_.UsableBy(one.replica)) {
    const Member& member = roster_.at(id);
    int64_t bytes = member.taken_bytes() + RoomToGrow(deployment, id);
    if (member.granted_bytes && !needs_more) {
      const int64_t overhead = member.hello.device().context_bytes() + ReserveOn(deployment, id);
      bytes = std::min(bytes, *member.granted_bytes - overhead);
    }
    SetClaim(deployment, id, bytes);
  }
}

void LeaseKeeper::SettleOnPlan(DeployedReplica& one) {
  const EpochMachine& epochs = one.replica.epochs();
  const Assignment& assignment = *epochs.assignment();
  LeaseHistory& leases = one.leases;
  const int seats = static_cast<int>(assignment.seats.size() + assignment.lenders.size());
  leases.seated = assignment.Workers();
  const bool is_whole = !epochs.has_served() || seats >= leases.full_size;
  if (is_whole) {
    leases.full_size = seats;
    leases.seat_bytes = 0;
  }
  for (const Assignment::Seat& seat : assignment.seats) {
    Member& member = roster_.at(seat.worker);
    member.claimed_bytes = epochs.ClaimOf(seat);
    // A plan that grew while a worker was missing says nothing of what a replacement needs.
    if (is_whole) leases.seat_bytes = std::max(leases.seat_bytes, member.claimed_bytes);
  }
  for (const auto& [id, bytes] : assignment.lenders) {
    if (!roster_.contains(id)) continue;  // The plan runs on without its process.
    roster_.at(id).claimed_bytes = bytes;
    if (is_whole) leases.seat_bytes = std::max(leases.seat_bytes, bytes);
  }
}

}  // namespace plimsoll
