// The control groups around this process. /proc and /sys are looked for under `root`.
#ifndef PLIMSOLL_BASE_CGROUP_H_
#define PLIMSOLL_BASE_CGROUP_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll {

struct Cgroup {
  int version = 2;
  std::string folder;  // Ends with a slash. In a container it may not exist.
};

// Those that may limit `controller`, such as "memory": the process's own and each above it.
std::vector<Cgroup> EnclosingCgroups(std::string_view controller, const std::string& root = "");

// The cores' worth of time that the tightest of them allows, as by systemd's CPUQuota=.
std::optional<double> CpuQuota(const std::string& root = "");

}  // namespace plimsoll

#endif  // PLIMSOLL_BASE_CGROUP_H_
