#include "model/formats/safetensors.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "base/size.h"
#include "base/status.h"
#include "model/files/damage.h"
#include "model/files/digest.h"
#include "model/formats/file_names.h"
#include "model/formats/json.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

using Json = nlohmann::json;

constexpr int64_t kMaxHeaderBytes = 16 * kMiB;
constexpr int64_t kFirstReadBytes = 128 * kKiB;  // Holds most headers whole.
constexpr int64_t kLengthBytes = 8;

// The JSON text that follows the file's first eight bytes, which give its length.
absl::StatusOr<std::string> ReadHeaderText(const File& file) {
  std::string bytes(std::min(file.size(), kFirstReadBytes), '\0');
  RETURN_IF_ERROR(file.Read(0, std::as_writable_bytes(std::span(bytes))));
  const int64_t have = std::ssize(bytes);
  if (have <= kLengthBytes || bytes[kLengthBytes] != '{') {
    return WrongKindOfFile(file.name(), bytes, "a safetensors file");
  }
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kLengthBytes);
  if (length > kMaxHeaderBytes) {
    return InvalidArgument("{} is damaged: it claims a header of {} bytes, and the limit is {}",
                           file.name(), length, FormatSize(kMaxHeaderBytes));
  }
  const int64_t end = kLengthBytes + static_cast<int64_t>(length);
  if (end > file.size()) {
    return InvalidArgument(
        "{} is truncated: it has {} bytes, and its header alone takes {}; "
        "download it again",
        file.name(), file.size(), end);
  }
  bytes.resize(end);
  if (end > have) {
    RETURN_IF_ERROR(file.Read(have, std::as_writable_bytes(std::span(bytes)).subspan(have)));
  }
  return bytes.substr(kLengthBytes);
}

bool HasSizes(const Json& entry, const char* key) {
  const auto is_size = [](const Json& value) {
    return value.is_number_unsigned() && value.get<uint64_t>() < uint64_t{1} << 50;
  };
  const auto found = entry.find(key);
  return found != entry.end() && found->is_array() &&
         std::all_of(found->begin(), found->end(), is_size);
}

bool DescribesTensor(const Json& entry) {
  return entry.contains("dtype") && entry["dtype"].is_string() && HasSizes(entry, "shape") &&
         entry["shape"].size() <= 8 && HasSizes(entry, "data_offsets") &&
         entry["data_offsets"].size() == 2;
}

}  // namespace

absl::StatusOr<Header> ReadSafetensorsHeader(std::shared_ptr<const File> file) {
  ASSIGN_OR_RETURN(const std::string text, ReadHeaderText(*file));
  ASSIGN_OR_RETURN(const Json json, ParseJson("the header of " + file->name(), text));
  Digest digest;
  digest.Add(text);
  Header header{.file = std::move(file), .digest = digest.Finish()};
  for (const auto& [name, entry] : json.items()) {
    if (name == "__metadata__") continue;
    if (!DescribesTensor(entry)) {
      return InvalidArgument(
          "{} is damaged: tensor '{}' lacks a valid dtype, shape or data_offsets",
          header.file->name(), Excerpt(name));
    }
    const auto range = entry["data_offsets"].get<std::vector<int64_t>>();
    header.tensors.push_back({.name = name,
                              .type_name = entry["dtype"].get<std::string>(),
                              .shape = entry["shape"].get<std::vector<int64_t>>(),
                              .offset = kLengthBytes + std::ssize(text) + range[0],
                              .byte_size = range[1] - range[0]});
  }
  return header;
}

absl::StatusOr<std::vector<std::string>> SafetensorsPaths(const Folder& folder,
                                                          const std::string& path) {
  if (!path.ends_with(".json")) return PartPaths(path);
  ASSIGN_OR_RETURN(const std::shared_ptr<const File> file, folder.Open(path));
  ASSIGN_OR_RETURN(const std::string text, ReadWhole(*file));
  ASSIGN_OR_RETURN(const Metadata index, FlattenJson(file->name(), text));
  std::set<std::string> paths;
  for (const auto& [key, value] : index.values) {
    if (!key.starts_with("weight_map.")) continue;
    const auto* shard = std::get_if<std::string>(&value);
    if (shard == nullptr || !StaysInside(*shard)) {
      return InvalidArgument("{}: '{}' does not name a file in the model's folder", file->name(),
                             Excerpt(key));
    }
    paths.insert(*shard);
  }
  if (paths.empty()) return InvalidArgument("{} has no weight_map", file->name());
  return std::vector(paths.begin(), paths.end());
}

}  // namespace plimsoll
