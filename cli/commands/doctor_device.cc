#include "cli/commands/doctor_device.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <deque>

#include "absl/strings/escaping.h"
#include "absl/time/clock.h"
#include "base/arithmetic.h"
#include "base/clock.h"
#include "cli/commands/doctor_report.h"
#include "cli/flags/command.h"
#include "cli/host/device_arguments.h"
#include "cli/terminal/signals.h"
#include "kernels/cuda_module.h"
#include "plimsoll/v1/doctor.pb.h"
#include "proto/device_rates.h"
#include "worker/delivery/cache_folder.h"
#include "worker/links/nccl_environment.h"
#include "worker/links/peer_to_peer.h"
#include "worker/process/child_process.h"
#include "worker/process/hang_timer.h"
#include "worker/process/host_facts.h"
#include "worker/tuning/tuner.h"

namespace plimsoll {
namespace {

// With many cards and no persistence daemon, it takes seconds for each.
constexpr absl::Duration kLongestDriverStart = absl::Minutes(1);
// The driver may have to compile the kernels for a card that is newer than the build.
constexpr absl::Duration kLongestOpening = absl::Minutes(5);
constexpr int64_t kTestBytes = 32 * kMiB;
// Not an argument, which the host's other users can read.
constexpr char kTicketVariable[] = "PLIMSOLL_NCCL_TICKET";

absl::StatusOr<std::unique_ptr<Communicator>> JoinCards(Backend& backend, int rank, int size) {
  SetNcclEnvironment({.address = "127.0.0.1"}, backend.info());
  v1::DeviceNotes notes;
  if (const char* ticket = std::getenv(kTicketVariable)) {
    if (!absl::Base64Unescape(ticket, notes.mutable_ticket())) {
      return InvalidArgument("{} is not base64", kTicketVariable);
    }
  } else {
    ASSIGN_OR_RETURN(*notes.mutable_ticket(), backend.network()->NewTicket());
    LeaveNote(notes.SerializeAsString());
  }
  return backend.network()->Join(notes.ticket(), rank, size, {});
}

// Every card takes the pairs in the same order, and the earlier card of a pair times it.
void TestPairs(Backend& backend, const std::vector<std::string>& cards) {
  const int size = static_cast<int>(cards.size());
  const int rank = static_cast<int>(std::ranges::find(cards, backend.info().uuid) - cards.begin());
  const auto link = JoinCards(backend, rank, size);
  if (!link.ok()) return NoteCardLink(backend.info().uuid, cards[rank == 0], link.status());
  for (int peer = 0; peer < size; ++peer) {
    if (peer == rank) continue;
    const auto note = [&](const absl::StatusOr<LinkSpeed>& result) {
      NoteCardLink(cards[std::min(rank, peer)], cards[std::max(rank, peer)], result);
    };
    if (peer < rank) {
      const absl::Status echoed = EchoForTiming(backend, **link, peer, kTestBytes);
      if (!echoed.ok()) return note(echoed);
    } else {
      const HangTimer timer(kLongestTestTransfer,
                            [&] { note(HungTransfer(kLongestTestTransfer)); });
      note(TimeLink(backend, **link, peer, kTestBytes));
    }
  }
}

// It reports by its notes alone. With no device, it only shows that asking the driver ends.
absl::Status RunDoctorDevice(const Flags& flags) {
  if (!flags.Has("device")) {
    AskCudaDriver().IgnoreError();
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const DeviceSpec device, ReadDeviceArguments(flags));
  ReserveNcclEnvironment();
  const absl::StatusOr<std::unique_ptr<Backend>> backend = OpenDevice(device);
  if (!backend.ok()) return absl::UnavailableError("");
  if (device.tunes) {
    v1::DeviceNotes notes;
    AddRates(Tuner(device, **backend, CacheDirOrDefault("")).rates(),
             *notes.mutable_device()->mutable_report());
    LeaveNote(notes.SerializeAsString());
  }
  if (flags.Has("card")) TestPairs(**backend, flags.List("card"));
  if (flags.Has("check-kernels") && (*backend)->paths() != nullptr) {
    v1::DeviceNotes notes;
    *notes.mutable_device() = ExamineCard(**backend);
    LeaveNote(notes.SerializeAsString());
  }
  return absl::OkStatus();
}

bool AwaitUntil(absl::Time deadline, const std::function<bool()>& is_done) {
  while (!is_done()) {
    if (MonotonicNow() > deadline) return false;
    absl::SleepFor(kSignalPollPeriod);
  }
  return true;
}

absl::Status FailureOf(ChildProcess& child, const DeviceSpec& device) {
  if (child.Poll().value_or(0) == 0) return absl::OkStatus();
  return Internal("the process for {} {}", device.Id(), DescribeExit(*child.Poll()));
}

void OpenEach(const std::vector<DeviceSpec>& devices, bool checks_kernels, v1::HostFacts& host) {
  std::deque<ChildProcess> children;
  for (const DeviceSpec& device : devices) {
    std::vector<std::string> arguments = DeviceCommandLine("doctor-device", device);
    if (checks_kernels) arguments.emplace_back("--check-kernels");
    children.emplace_back(std::move(arguments), std::vector<std::string>());
  }
  const absl::Time deadline = MonotonicNow() + kLongestOpening;
  for (size_t i = 0; i < devices.size(); ++i) {
    const bool has_ended = AwaitUntil(deadline, [&] { return children[i].Poll().has_value(); });
    AddDevice(devices[i].Id(), children[i].Notes(),
              has_ended ? FailureOf(children[i], devices[i])
                        : DeadlineExceeded("{} did not open within {}", devices[i].Id(),
                                           absl::FormatDuration(kLongestOpening)),
              host);
  }
}

bool HasFailedLink(const v1::HostFacts& host) {
  return std::ranges::any_of(host.links(), [](const auto& link) { return !link.error().empty(); });
}

// Replaces the host's links. Stops at the first failure, after which NCCL is of no more use.
void TestCardLinks(const std::vector<DeviceSpec>& cards, const std::vector<std::string>& uuids,
                   std::vector<std::string> variables, v1::HostFacts& host) {
  const int64_t pairs = std::ssize(cards) * (std::ssize(cards) - 1) / 2;
  const absl::Time deadline = MonotonicNow() + kLongestOpening + pairs * absl::Seconds(2);
  std::deque<ChildProcess> children;
  const auto start_next = [&] {
    DeviceSpec card = cards[children.size()];
    card.tunes = false;  // Its rates were read when it was first opened.
    std::vector<std::string> arguments = DeviceCommandLine("doctor-device", card);
    for (const std::string& uuid : uuids) arguments.push_back("--card=" + uuid);
    children.emplace_back(std::move(arguments), variables);
  };
  absl::Status failure;
  start_next();
  const bool has_ended = AwaitUntil(deadline, [&] {
    host.clear_links();
    for (size_t i = 0; i < children.size(); ++i) {
      failure.Update(FailureOf(children[i], cards[i]));
      AddCardLinks(children[i].Notes(), host);
    }
    v1::DeviceNotes first;
    if (children.size() == 1 && first.ParseFromString(children[0].Notes()) &&
        !first.ticket().empty()) {
      variables.push_back(
          fmt::format("{}={}", kTicketVariable, absl::Base64Escape(first.ticket())));
      while (children.size() < cards.size()) start_next();
    }
    return host.links_size() >= pairs || HasFailedLink(host) || !failure.ok();
  });
  if (HasFailedLink(host) || (has_ended && failure.ok())) return;
  v1::LinkTest& link = *host.add_links();
  link.set_between_gpus(true);
  link.set_from_end(cards.front().Id());
  link.set_to_end("the other cards");
  link.set_error(has_ended ? Message(failure) : "NCCL did not finish connecting them");
}

}  // namespace

Command DoctorDeviceCommand() {
  return Command{.name = "doctor-device",
                 .flags = {{"check-kernels", "", "", FlagSpec::kSwitch},
                           {"card", "", "", FlagSpec::kRepeated}},
                 .run = RunDoctorDevice}
      .Add(DeviceProcessFlags());
}

absl::Status CheckDriverAnswers() {
  ChildProcess child({program_invocation_name, "doctor-device"}, {});
  const bool has_ended =
      AwaitUntil(MonotonicNow() + kLongestDriverStart, [&] { return child.Poll().has_value(); });
  if (child.Poll() == 0) return absl::OkStatus();
  return Unavailable(
      "the NVIDIA driver does not answer: a process that asked it {}; look for Xid lines in dmesg "
      "and reboot, or pass --devices cpu",
      has_ended ? DescribeExit(*child.Poll())
                : "hung for " + absl::FormatDuration(kLongestDriverStart));
}

void ExamineDevices(const std::vector<DeviceSpec>& devices, bool checks_kernels,
                    v1::HostFacts& host) {
  OpenEach(devices, checks_kernels, host);
  std::vector<DeviceSpec> cards;
  std::vector<std::string> uuids;
  for (int i = 0; i < std::ssize(devices); ++i) {
    const v1::DeviceFacts& facts = host.devices(i);
    if (devices[i].kind != DeviceKind::kCuda || !facts.error().empty()) continue;
    if (std::ranges::count(uuids, facts.memory_id()) > 0) continue;
    cards.push_back(devices[i]);
    uuids.push_back(facts.memory_id());
  }
  if (cards.size() < 2) return;
  TestCardLinks(cards, uuids, {}, host);
  if (!HasFailedLink(host) || !UsesPeerToPeer()) return;
  TestCardLinks(cards, uuids, {std::string(kWithoutPeerToPeer)}, host);
  host.set_peer_to_peer_failed(!HasFailedLink(host));
}

}  // namespace plimsoll
