// Input: a cluster file.
#include <cmath>

#include "planner/hardware/cluster_file.h"
#include "tests/fuzz/fuzzer.h"

namespace plimsoll {

void Fuzz(std::string_view input) {
  const absl::StatusOr<Cluster> cluster = ParseClusterFile(input, "cluster.yaml");
  if (!Accepted(cluster)) return;
  Require(!cluster->devices.empty(), "a cluster has a device");
  for (const Device& device : cluster->devices) {
    Require(device.host >= 0 && device.host < std::ssize(cluster->hosts), "a device has a host");
    Require(device.free_bytes >= 0, "free memory is not negative");
    for (const double speed : {device.bandwidth_bytes_per_second, device.operations_per_second}) {
      Require(std::isfinite(speed) && speed > 0, "a device's speeds can be divided by");
    }
  }
}

}  // namespace plimsoll
