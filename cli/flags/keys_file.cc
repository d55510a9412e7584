#include "cli/flags/keys_file.h"

#include <algorithm>
#include <limits>
#include <set>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "cli/terminal/files.h"
#include "yaml-cpp/yaml.h"

namespace plimsoll {
namespace {

constexpr size_t kLongestKeyName = 64;
constexpr size_t kLongestKey = 4096;
constexpr size_t kMostSecretsOfKey = 16;
constexpr size_t kDigestDigits = 64;

absl::Status KeysFileError(const YAML::Node& node, std::string_view problem) {
  return InvalidArgument("{}: {}", node.Mark().line + 1, problem);
}

absl::StatusOr<int> ReadKeyNumber(const std::string& field, const YAML::Node& value, int most) {
  int number = 0;
  if (absl::SimpleAtoi(value.Scalar(), &number) && number >= 1 && number <= most) return number;
  return InvalidArgument("{} must be a whole number from 1 to {}", field, most);
}

absl::StatusOr<std::string> ReadKeyLabel(const std::string& field, const YAML::Node& value) {
  const std::string& name = value.Scalar();
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("-_.@").find(c) != std::string_view::npos;
  };
  if (!name.empty() && name.size() <= kLongestKeyName && std::ranges::all_of(name, is_plain)) {
    return name;
  }
  return InvalidArgument("{} must be 1 to {} letters, digits or -_.@", field, kLongestKeyName);
}

// One value, or a list while one key takes another's place.
absl::Status ReadKeyDigests(const std::string& field, const YAML::Node& value, NamedKey& key) {
  if (value.size() > kMostSecretsOfKey) {
    return InvalidArgument("{} may list at most {}", field, kMostSecretsOfKey);
  }
  for (const YAML::Node& item : value.IsSequence()
                                    ? std::vector<YAML::Node>(value.begin(), value.end())
                                    : std::vector{value}) {
    const std::string& text = item.Scalar();
    if (field == "sha256") {
      if (text.size() != kDigestDigits || !std::ranges::all_of(text, absl::ascii_isxdigit)) {
        return InvalidArgument("sha256 must be the {} digits of 'printf %s KEY | sha256sum'",
                               kDigestDigits);
      }
      key.digests.push_back(absl::HexStringToBytes(text));
    } else if (text.empty() || text.size() > kLongestKey ||
               !std::ranges::all_of(text, absl::ascii_isgraph)) {
      return InvalidArgument(
          "key must be one word of printable ASCII; 'openssl rand -hex 32' makes a good one");
    } else {
      key.digests.push_back(KeyDigest(text));
    }
  }
  return absl::OkStatus();
}

absl::Status ReadKeyField(const std::string& field, const YAML::Node& value, NamedKey& key) {
  constexpr int kMost = std::numeric_limits<int>::max();
  KeyPolicy& policy = key.policy;
  if (field == "key" || field == "sha256") return ReadKeyDigests(field, value, key);
  if (field == "name") {
    ASSIGN_OR_RETURN(key.name, ReadKeyLabel(field, value));
  } else if (field == "cache_salt") {
    ASSIGN_OR_RETURN(policy.cache_salt, ReadKeyLabel(field, value));
  } else if (field == "concurrency") {
    ASSIGN_OR_RETURN(policy.concurrency, ReadKeyNumber(field, value, kMost));
  } else if (field == "tokens_per_minute") {
    ASSIGN_OR_RETURN(policy.tokens_per_minute, ReadKeyNumber(field, value, kMost));
  } else if (field == "share") {
    ASSIGN_OR_RETURN(policy.share, ReadKeyNumber(field, value, kMaxKeyShare));
  } else if (field != "admin") {
    return InvalidArgument(
        "no key has that field; the fields are name, key, sha256, admin, concurrency, "
        "tokens_per_minute, share and cache_salt");
  } else if (!YAML::convert<bool>::decode(value, policy.is_admin)) {
    return InvalidArgument("admin must be true or false");
  }
  return absl::OkStatus();
}

absl::StatusOr<NamedKey> ReadNamedKey(const YAML::Node& entry) {
  constexpr char kNeeds[] = "a key needs a name, and its secret as key or sha256";
  if (!entry.IsMap()) return KeysFileError(entry, kNeeds);
  NamedKey key;
  std::set<std::string> seen;
  for (const auto& pair : entry) {
    std::string field = absl::AsciiStrToLower(pair.first.Scalar());
    std::ranges::replace(field, '-', '_');
    const absl::Status read = ReadKeyField(field, pair.second, key);
    if (!read.ok()) return KeysFileError(pair.first, Message(read));
    if (!seen.insert(field).second) {
      return KeysFileError(pair.first, field + " is set twice; each key begins with '- '");
    }
  }
  if (key.name.empty() || key.digests.empty()) return KeysFileError(entry, kNeeds);
  if (key.policy.cache_salt.empty()) key.policy.cache_salt = key.name;
  return key;
}

// An error starts with its line.
absl::StatusOr<std::vector<NamedKey>> ReadNamedKeys(const YAML::Node& root,
                                                    const KeySources& sources) {
  if (!root.IsMap() || root.size() != 1 || !root["keys"] || !root["keys"].IsSequence()) {
    return InvalidArgument(
        "1: expected 'keys:' and then a list, such as '- {{name: ada, key: SECRET}}', or 'keys: "
        "[]'");
  }
  std::vector<NamedKey> keys;
  std::set<std::string> names;
  std::set<std::string> digests;
  if (!sources.api_key.empty()) {
    keys.push_back(DefaultKey(sources.api_key));
    names = {keys.front().name};
    digests = {keys.front().digests.front()};
  }
  for (const YAML::Node& entry : root["keys"]) {
    ASSIGN_OR_RETURN(NamedKey key, ReadNamedKey(entry));
    if (!names.insert(key.name).second) {
      return KeysFileError(entry, key.name == kDefaultKeyName && !sources.api_key.empty()
                                      ? "the name 'default' is that of the key in --api-key-file"
                                      : "another key has that name");
    }
    for (const std::string& digest : key.digests) {
      if (digest == KeyDigest(sources.join_token)) {
        return KeysFileError(entry, "the key is empty or equals the join token; make a new one");
      }
      if (!digests.insert(digest).second) {
        return KeysFileError(entry, "another key has that secret; give each its own");
      }
    }
    keys.push_back(std::move(key));
  }
  return keys;
}

// YAML::Load stops at the end of the first document, so the keys of a second would be lost.
absl::Status CheckOneKeysDocument(const std::string& text, const YAML::Node& root) {
  int number = 0;
  bool has_ended = false;
  for (std::string line : std::vector<std::string>(absl::StrSplit(text, '\n'))) {
    if (number++ <= root.Mark().line) continue;
    if (line.starts_with("---") || line.starts_with("...")) {
      has_ended = true;
      line.erase(0, 3);
    }
    absl::StripAsciiWhitespace(&line);
    if (has_ended && !line.empty() && !line.starts_with('#')) {
      return InvalidArgument("{}: a second YAML document begins; list all keys under one 'keys:'",
                             number);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> ReadKeysFile(const std::string& path) {
  return ReadSmallFile(path, kMiB);
}

absl::StatusOr<std::vector<NamedKey>> ParseKeys(const std::string& text,
                                                const KeySources& sources) {
  try {
    const YAML::Node root = YAML::Load(text);
    absl::StatusOr<std::vector<NamedKey>> keys = ReadNamedKeys(root, sources);
    const absl::Status read = keys.ok() ? CheckOneKeysDocument(text, root) : keys.status();
    if (read.ok()) return keys;
    return InvalidArgument("{}:{}", sources.keys_file, Message(read));
  } catch (const YAML::Exception& error) {
    return InvalidArgument("{}:{}: not YAML; check the indentation, and put odd keys in quotes",
                           sources.keys_file, error.mark.line + 1);
  }
}

absl::StatusOr<ApiKeys> LoadKeys(const KeySources& sources) {
  if (sources.keys_file.empty()) {
    return sources.api_key.empty() ? ApiKeys() : ApiKeys({DefaultKey(sources.api_key)});
  }
  ASSIGN_OR_RETURN(const std::string text, ReadKeysFile(sources.keys_file));
  ASSIGN_OR_RETURN(const std::vector<NamedKey> keys, ParseKeys(text, sources));
  return ApiKeys(keys);
}

}  // namespace plimsoll
