// What this host says about itself. Nothing here opens a card.
#ifndef PLIMSOLL_WORKER_PROCESS_HOST_FACTS_H_
#define PLIMSOLL_WORKER_PROCESS_HOST_FACTS_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace plimsoll {
namespace v1 {
class HostFacts;
}  // namespace v1

// "" if the file cannot be read.
std::string FirstWordOf(const std::string& path);

std::string HostName();
// Containers share their node's boot id, but each has its own name and its own memory limit.
std::string HostIdentity();

struct PciBus {
  int nvidia_cards = 0;
  bool iommu_translates = false;  // For one of them.
};

PciBus ScanPciBus(const std::string& folder = "/sys/bus/pci/devices");

// `device_list` is the value of --devices, in these three.

// Whether the list names a GPU or leaves the choice open.
bool WantsGpus(std::string_view device_list);
// An error if it does, and the host has a card that cannot be used: a command that went on with the
// CPU would be found out only by its speed.
absl::Status RequireWorkingCuda(std::string_view device_list);
// All but the addresses, devices and links.
v1::HostFacts GatherHostFacts(std::string_view device_list);

// Adds a device by what its process noted. `failure` is why that process is gone, if it is.
void AddDevice(const std::string& id, const std::string& notes, const absl::Status& failure,
               v1::HostFacts& host);
// Adds the links that a process noted. Call it once all the devices are there.
void AddCardLinks(const std::string& notes, v1::HostFacts& host);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_PROCESS_HOST_FACTS_H_
