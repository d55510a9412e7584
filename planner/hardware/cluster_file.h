// Clusters that are described in a YAML file. docs/planning.md gives the format.
#ifndef PLIMSOLL_PLANNER_HARDWARE_CLUSTER_FILE_H_
#define PLIMSOLL_PLANNER_HARDWARE_CLUSTER_FILE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/arithmetic.h"
#include "planner/hardware/cluster.h"

namespace plimsoll {

// A reader need not read more than one byte past this.
inline constexpr int64_t kMaxClusterFileBytes = kMiB;

// An error starts with `file_name` and the line.
absl::StatusOr<Cluster> ParseClusterFile(std::string_view yaml, std::string_view file_name);

// A file that describes `cluster` by its figures, so that it needs no catalogue.
std::string FormatClusterFile(const Cluster& cluster);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_HARDWARE_CLUSTER_FILE_H_
