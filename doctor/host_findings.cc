#include <algorithm>
#include <set>
#include <utility>

#include "base/nvidia_version.h"
#include "base/size.h"
#include "doctor/findings.h"
#include "fmt/core.h"

namespace plimsoll {
namespace {

// What NCCL's guide asks for.
constexpr int64_t kAmpleSharedMemoryBytes = kGiB;
// More than a driver keeps for itself on a small card, and less than a desktop takes.
constexpr int64_t kNoticeableMemoryBytes = 512 * kMiB;
// For a context whose size the driver would not tell.
constexpr int64_t kUsualContextBytes = 512 * kMiB;
// Below 1 Gb Ethernet, which is the slowest network that a plan assumes.
constexpr double kSlowBytesPerSecond = 50e6;
constexpr double kSlowLatencySeconds = 2e-3;

std::string Cards(int count) {
  return fmt::format("{} NVIDIA card{}", count, count == 1 ? "" : "s");
}

v1::Finding DriverFinding(const v1::HostFacts& host) {
  const auto finding = [](v1::Severity severity, std::string summary, std::string cure = "") {
    return NewFinding("driver", severity, std::move(summary), std::move(cure));
  };
  if (!host.driver_error().empty()) {
    return FindingOfError("driver", host.driver_error(), "check nvidia-smi");
  }
  if (host.driver_cards() > 0) {
    return finding(
        v1::SEVERITY_OK,
        fmt::format("the driver runs CUDA {}, and this build needs CUDA {}",
                    CudaVersionName(host.driver_cuda_version()), host.build_cuda_major()));
  }
  if (host.pci_cards() == 0) return finding(v1::SEVERITY_OK, "there is no NVIDIA card");
  const std::string present = fmt::format("this host has {}", Cards(host.pci_cards()));
  if (!host.wants_gpus()) {
    return finding(v1::SEVERITY_NOTE, present + ", and --devices names none",
                   "leave out --devices to use every card");
  }
  if (host.has_visible_devices()) {
    return finding(v1::SEVERITY_WARNING,
                   fmt::format("{}, and with CUDA_VISIBLE_DEVICES='{}' the driver shows none",
                               present, host.visible_devices()),
                   "unset it, or pass --devices cpu");
  }
  return finding(
      v1::SEVERITY_ERROR,
      present +
          (host.build_cuda_major() == 0 ? ", but this build has no CUDA support, and" : ", but") +
          " no NVIDIA driver shows any",
      "install the driver and check nvidia-smi; in a container, pass --gpus all; or pass "
      "--devices cpu");
}

v1::Finding DeviceFinding(const v1::DeviceFacts& device) {
  const v1::DeviceReport& report = device.report();
  if (!device.error().empty()) {
    return FindingOfError("device", device.error(),
                          "check nvidia-smi and dmesg, or leave it out with --devices");
  }
  if (report.name().empty()) {
    return NewFinding("device", v1::SEVERITY_NOTE, report.id() + " is still being opened",
                      "ask again in a minute");
  }
  const std::string launched =
      report.compute_capability() > 0
          ? fmt::format(" (sm_{}) ran a test kernel, and", report.compute_capability())
          : "";
  return NewFinding("device", v1::SEVERITY_OK,
                    fmt::format("{}: {}{} has {} free of {}", report.id(), report.name(), launched,
                                FormatSize(report.free_bytes()), FormatSize(report.total_bytes())));
}

void AddKernelFindings(const v1::DeviceFacts& card, std::vector<v1::Finding>& findings) {
  const v1::KernelCheck& check = card.kernel_check();
  const auto add = [&](v1::Severity severity, const std::string& summary) {
    findings.push_back(
        NewFinding("kernels", severity, fmt::format("{}: {}", card.report().id(), summary),
                   severity == v1::SEVERITY_OK ? "" : "send the report to Plimsoll's authors"));
  };
  for (const std::string& path : check.turned_off()) add(v1::SEVERITY_WARNING, path);
  if (!check.error().empty()) return add(v1::SEVERITY_ERROR, check.error());
  add(v1::SEVERITY_OK,
      fmt::format("its kernels agree with the CPU's in {} cases", check.cases_size()));
}

void AddHeldMemory(const v1::DeviceReport& card, std::vector<v1::Finding>& findings) {
  const int64_t own_bytes = card.context_bytes() > 0 ? card.context_bytes() : kUsualContextBytes;
  const int64_t held_bytes = card.total_bytes() - card.free_bytes() - own_bytes;
  // A large card's driver keeps about 1% for itself.
  if (held_bytes < std::max(kNoticeableMemoryBytes, card.total_bytes() / 50)) return;
  findings.push_back(NewFinding(
      "memory", v1::SEVERITY_WARNING,
      fmt::format("{}: other programs hold {} of its {}, and plans count only the rest", card.id(),
                  FormatSize(held_bytes), FormatSize(card.total_bytes())),
      card.has_display() ? "close programs that draw on it, or move the display to another card"
                         : "nvidia-smi lists them; stop those that you can"));
}

v1::Finding SharedMemoryFinding(const v1::HostFacts& host, int cards) {
  const std::string summary =
      fmt::format("/dev/shm has {} free", FormatSize(host.shared_memory_bytes()));
  if (host.shared_memory_bytes() >= kAmpleSharedMemoryBytes * 9 / 10) {
    return NewFinding("shared-memory", v1::SEVERITY_OK, summary);
  }
  return NewFinding(
      "shared-memory", cards > 1 ? v1::SEVERITY_WARNING : v1::SEVERITY_NOTE,
      summary + ", and NCCL may need 1 GiB between the cards of one host",
      "pass --shm-size 1g to Docker, or in Kubernetes mount an emptyDir with medium: Memory there");
}

v1::Finding LockedMemoryFinding(const v1::HostFacts& host, int cards) {
  if (!host.has_locked_memory_bytes()) {
    return NewFinding("locked-memory", v1::SEVERITY_OK, "locked memory has no limit");
  }
  return NewFinding(
      "locked-memory", cards > 0 && host.has_rdma() ? v1::SEVERITY_WARNING : v1::SEVERITY_NOTE,
      fmt::format("locked memory is limited to {}, and NCCL over InfiniBand or RoCE needs no limit",
                  FormatSize(host.locked_memory_bytes())),
      "run ulimit -l unlimited, set LimitMEMLOCK=infinity for systemd, or pass --ulimit memlock=-1 "
      "to Docker");
}

std::string RateOfLink(const v1::LinkTest& link) {
  if (link.between_gpus()) return fmt::format("{:.1f} GB/s", link.bytes_per_second() / 1e9);
  const double megabits = link.bytes_per_second() * 8 / 1e6;
  return megabits < 1000 ? fmt::format("{:.0f} Mbit/s", megabits)
                         : fmt::format("{:.1f} Gbit/s", megabits / 1000);
}

}  // namespace

v1::Finding NewFinding(std::string_view check, v1::Severity severity, std::string summary,
                       std::string cure) {
  v1::Finding finding;
  finding.set_check(std::string(check));
  finding.set_severity(severity);
  finding.set_summary(std::move(summary));
  finding.set_cure(std::move(cure));
  return finding;
}

v1::Finding FindingOfError(std::string_view check, std::string_view error,
                           std::string_view usual_cure) {
  const size_t cut = error.find("; ");
  return NewFinding(check, v1::SEVERITY_ERROR, std::string(error.substr(0, cut)),
                    std::string(cut == error.npos ? usual_cure : error.substr(cut + 2)));
}

void AddFinding(v1::Finding finding, v1::Diagnosis& diagnosis) {
  diagnosis.set_healthy((diagnosis.healthy() || diagnosis.findings().empty()) &&
                        finding.severity() != v1::SEVERITY_ERROR);
  *diagnosis.add_findings() = std::move(finding);
}

v1::Finding LinkFinding(const v1::LinkTest& link) {
  const std::string ends = link.between_gpus()
                               ? fmt::format("{} to {}", link.from_end(), link.to_end())
                               : fmt::format("{} ({}) to {} ({})", link.from_host(),
                                             link.from_end(), link.to_host(), link.to_end());
  if (!link.error().empty()) {
    return NewFinding(
        "link", v1::SEVERITY_ERROR, fmt::format("{}: {}", ends, link.error()),
        link.between_gpus()
            ? "run again with NCCL_DEBUG=INFO for NCCL's own account, and check /dev/shm and dmesg"
            : "let workers reach each other on any TCP port, or name a reachable address with "
              "--advertise");
  }
  if (link.bytes_per_second() <= 0) {
    return NewFinding("link", v1::SEVERITY_OK, ends + ": values arrived intact, untimed");
  }
  const std::string summary = fmt::format("{}: {}, {:.3f} ms one way", ends, RateOfLink(link),
                                          link.latency_seconds() * 1e3);
  if (link.was_busy()) {
    return NewFinding("link", v1::SEVERITY_NOTE,
                      summary + ", while the cluster was busy, so plans do not use these figures",
                      "ask again when nothing is loading and no request is running");
  }
  if (link.bytes_per_second() >= kSlowBytesPerSecond &&
      link.latency_seconds() <= kSlowLatencySeconds) {
    return NewFinding("link", v1::SEVERITY_OK, summary);
  }
  return NewFinding("link", v1::SEVERITY_WARNING, summary + ", which is slow",
                    link.between_gpus()
                        ? "check the slots' widths with nvidia-smi -q, and that the host is idle"
                        : "use a cable in place of Wi-Fi or a VPN, check its speed with ethtool, "
                          "or name a faster interface's address with --advertise");
}

v1::Finding PeerToPeerFinding(bool iommu_translates) {
  return NewFinding(
      "peer-to-peer", v1::SEVERITY_WARNING,
      fmt::format(
          "peer-to-peer transfers between this host's cards fail, so they go through host "
          "memory. ACS or an IOMMU is the usual cause, and {}",
          iommu_translates ? "here an IOMMU is on" : "here no IOMMU is seen, which leaves ACS"),
      fmt::format(
          "{}; or set NCCL_P2P_DISABLE=1 to skip the failing attempt",
          iommu_translates
              ? "boot with iommu=pt, or turn off VT-d or AMD-Vi in the firmware"
              : "turn off ACS in the firmware (lspci -vvv shows SrcValid+ where it is on)"));
}

std::vector<MeasuredLink> MeasuredLinksOf(const std::vector<v1::LinkTest>& links) {
  std::vector<MeasuredLink> measured;
  for (const v1::LinkTest& link : links) {
    measured.push_back({link.from_host(), link.to_host(), link.between_gpus(),
                        link.bytes_per_second(), link.latency_seconds()});
  }
  return measured;
}

v1::Diagnosis DiagnoseHost(const v1::HostFacts& host) {
  std::vector<v1::Finding> findings = {DriverFinding(host)};
  std::set<std::string> cards;
  for (const v1::DeviceFacts& device : host.devices()) {
    findings.push_back(DeviceFinding(device));
    if (device.has_kernel_check()) AddKernelFindings(device, findings);
    const v1::DeviceReport& report = device.report();
    if (report.id().starts_with("cuda") && cards.insert(report.id()).second)
      AddHeldMemory(report, findings);
  }
  findings.push_back(SharedMemoryFinding(host, std::ssize(cards)));
  findings.push_back(LockedMemoryFinding(host, std::ssize(cards)));
  if (host.peer_to_peer_failed()) findings.push_back(PeerToPeerFinding(host.iommu_translates()));
  for (const v1::LinkTest& link : host.links()) findings.push_back(LinkFinding(link));

  v1::Diagnosis diagnosis;
  *diagnosis.add_hosts() = host;
  for (v1::Finding& finding : findings) {
    finding.set_host(host.name());
    AddFinding(std::move(finding), diagnosis);
  }
  return diagnosis;
}

}  // namespace plimsoll
