// The file of named API keys. docs/security.md gives its format.
#ifndef PLIMSOLL_CLI_FLAGS_KEYS_FILE_H_
#define PLIMSOLL_CLI_FLAGS_KEYS_FILE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/users/api_keys.h"

namespace plimsoll {

// Where a server's keys come from. Each is empty if it was not given.
struct KeySources {
  std::string keys_file;
  std::string api_key;     // It becomes the key kDefaultKeyName.
  std::string join_token;  // No key may equal it.
};

absl::StatusOr<std::string> ReadKeysFile(const std::string& path);

// The keys in `text`, which is what the file holds, and the default key. No error quotes the file,
// since a secret may stand anywhere in it.
absl::StatusOr<std::vector<NamedKey>> ParseKeys(const std::string& text, const KeySources& sources);

// Keys are required if there is a file or a default key.
absl::StatusOr<ApiKeys> LoadKeys(const KeySources& sources);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_FLAGS_KEYS_FILE_H_
