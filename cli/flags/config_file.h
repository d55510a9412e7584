#ifndef PLIMSOLL_CLI_FLAGS_CONFIG_FILE_H_
#define PLIMSOLL_CLI_FLAGS_CONFIG_FILE_H_

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace plimsoll {

struct ConfigEntry {
  std::string key;  // A flag's name.
  std::vector<std::string> values;
  std::string origin;  // "FILE:LINE: KEY"
};

// Reads a YAML mapping from flag names to values or lists of values. Keys may be in any letter case
// and use underscores for dashes; one that is not among `known` is an error. The value of
// chat-template-kwargs may be a mapping too, and becomes JSON.
absl::StatusOr<std::vector<ConfigEntry>> ReadConfigFile(const std::string& path,
                                                        const std::set<std::string>& known);

// Reads a YAML list of such mappings, one for each model.
absl::StatusOr<std::vector<std::vector<ConfigEntry>>> ReadModelsFile(
    const std::string& path, const std::set<std::string>& known);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_FLAGS_CONFIG_FILE_H_
