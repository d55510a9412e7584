#include "model/hub/listing.h"

#include <utility>

#include "base/status.h"
#include "model/files/damage.h"
#include "model/files/folder.h"
#include "model/formats/json.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

using Json = nlohmann::json;

constexpr int kSavedFormatVersion = 1;
constexpr int64_t kMaxFileBytes = int64_t{1} << 44;

bool IsHex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

absl::Status Add(std::string_view origin, const std::string& path, ListedFile file,
                 Listing& listing) {
  if (!StaysInside(path) || file.size < 0 || file.size > kMaxFileBytes) {
    return InvalidArgument("{} lists a file with an impossible name or size: '{}', {} bytes",
                           origin, Excerpt(path), file.size);
  }
  if (!IsHex(file.blob_id, 40) || !(file.sha256.empty() || IsHex(file.sha256, 64))) {
    file = {.size = file.size};
  }
  listing[path] = std::move(file);
  return absl::OkStatus();
}

absl::Status NotAListing(std::string_view origin) {
  return InvalidArgument("{} is not a list of files", origin);
}

}  // namespace

bool IsCommit(std::string_view text) { return IsHex(text, 40); }

absl::Status AddListingPage(std::string_view origin, std::string_view text, Listing& listing) {
  ASSIGN_OR_RETURN(const Json page, ParseJson(origin, text));
  if (!page.is_array()) return NotAListing(origin);
  try {
    for (const Json& entry : page) {
      if (entry.at("type") != "file") continue;
      ListedFile file{.size = entry.at("size"), .blob_id = entry.value("oid", "")};
      if (entry.contains("lfs") && entry["lfs"].is_object()) file.sha256 = entry["lfs"].at("oid");
      if (entry.contains("xetHash") && entry["xetHash"].is_string())
        file.xet_hash = entry["xetHash"];
      RETURN_IF_ERROR(Add(origin, entry.at("path"), std::move(file), listing));
    }
  } catch (const Json::exception&) {
    return NotAListing(origin);
  }
  return absl::OkStatus();
}

absl::StatusOr<Listing> ParseSavedListing(std::string_view origin, std::string_view text) {
  ASSIGN_OR_RETURN(const Json saved, ParseJson(origin, text));
  Listing listing;
  try {
    if (saved.at("format_version") != kSavedFormatVersion) return NotAListing(origin);
    for (const auto& [path, entry] : saved.at("files").items()) {
      RETURN_IF_ERROR(Add(origin, path,
                          {.size = entry.at("size"),
                           .blob_id = entry.at("blob_id"),
                           .sha256 = entry.value("lfs_sha256", ""),
                           .xet_hash = entry.value("xet_hash", "")},
                          listing));
    }
  } catch (const Json::exception&) {
    return NotAListing(origin);
  }
  return listing;
}

std::string FormatSavedListing(const Listing& listing) {
  Json saved;
  saved["format_version"] = kSavedFormatVersion;
  for (const auto& [path, file] : listing) {
    Json& entry = saved["files"][path];
    entry["size"] = file.size;
    entry["blob_id"] = file.blob_id;
    if (!file.sha256.empty()) {
      entry["lfs_sha256"] = file.sha256;
      entry["lfs_size"] = file.size;
    }
    if (!file.xet_hash.empty()) entry["xet_hash"] = file.xet_hash;
  }
  return saved.dump(1);
}

}  // namespace plimsoll
