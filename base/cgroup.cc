#include "base/cgroup.h"

#include <algorithm>
#include <fstream>

#include "absl/strings/str_split.h"
#include "fmt/core.h"

namespace plimsoll {

std::vector<Cgroup> EnclosingCgroups(std::string_view controller, const std::string& root) {
  std::vector<Cgroup> groups;
  std::ifstream list(root + "/proc/self/cgroup");
  // A line reads "0::/path" in version 2, and "4:cpu,cpuacct:/path" in version 1.
  for (std::string line; std::getline(list, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const int version = fields[1].empty() ? 2 : 1;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    if (version == 1 && std::ranges::count(controllers, controller) == 0) continue;
    const std::string mount =
        version == 1 ? fmt::format("/sys/fs/cgroup/{}", controller) : "/sys/fs/cgroup";
    const std::string path = fields[2] + "/";
    for (size_t end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1)) {
      groups.push_back({version, root + mount + path.substr(0, end + 1)});
    }
  }
  return groups;
}

std::optional<double> CpuQuota(const std::string& root) {
  std::optional<double> least;
  for (const auto& [version, folder] : EnclosingCgroups("cpu", root)) {
    double quota = 0;  // No limit is "max" in version 2, and -1 in version 1.
    double period = 0;
    if (version == 2) {
      std::ifstream(folder + "cpu.max") >> quota >> period;
    } else {
      std::ifstream(folder + "cpu.cfs_quota_us") >> quota;
      std::ifstream(folder + "cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) least = std::min(quota / period, least.value_or(quota / period));
  }
  return least;
}

}  // namespace plimsoll
