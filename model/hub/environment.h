// The settings that huggingface_hub reads from the environment, read the same way.
#ifndef PLIMSOLL_MODEL_HUB_ENVIRONMENT_H_
#define PLIMSOLL_MODEL_HUB_ENVIRONMENT_H_

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace plimsoll {

struct HubEnvironment {
  std::string endpoint;      // Without a final slash.
  std::string token;         // Empty when there is none.
  std::string token_origin;  // HF_TOKEN or a file's path, for messages.
  std::filesystem::path cache;
  bool offline = false;
  // How long a silent server is waited for.
  int api_stall_seconds = 0;
  int download_stall_seconds = 0;
};

absl::StatusOr<HubEnvironment> ReadHubEnvironment();

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_HUB_ENVIRONMENT_H_
