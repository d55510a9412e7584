// Reading JSON that a client sent. Every error is a FieldError with the value's whole path.
#ifndef PLIMSOLL_COORDINATOR_API_JSON_INPUT_H_
#define PLIMSOLL_COORDINATOR_API_JSON_INPUT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/status.h"
#include "nlohmann/json_fwd.hpp"

namespace plimsoll {

// Keeps keys in order, which matters where a chat template prints them.
using Json = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 64;
inline constexpr int kMaxJsonKeys = 4096;  // In one object.

// Reads an object within these limits and kMaxJsonValues, in linear time. `field` is empty for a
// request's body.
absl::StatusOr<Json> ParseJsonObject(std::string_view text, std::string_view field);

// On one line. Bytes that are not UTF-8 become U+FFFD.
std::string WriteJson(const Json& json);

// A value, or the absence of one, and where it is in its document. Null counts as absent.
class JsonField {
 public:
  // `value` must outlive this and every field taken from it.
  explicit JsonField(const Json& value, std::string path = "")
      : value_(&value), path_(std::move(path)) {}

  bool present() const;
  const Json& json() const { return *value_; }
  const std::string& path() const { return path_; }
  absl::Status Error(std::string_view problem) const;

  // Absent if this is not an object.
  JsonField operator[](std::string_view key) const;

  // From here on, an absent field is no error and changes nothing.
  absl::Status CheckObject() const;
  absl::StatusOr<std::vector<JsonField>> Elements() const;
  // The same for a list of at most `limit` objects.
  absl::StatusOr<std::vector<JsonField>> Objects(size_t limit) const;
  absl::Status Read(bool& out) const;
  absl::Status Read(int& out) const;
  absl::Status Read(uint64_t& out) const;  // A negative number wraps around.
  absl::Status Read(float& out) const;
  absl::Status Read(std::string& out) const;

  template <typename T>
  absl::Status Read(std::optional<T>& out) const {
    return present() ? Read(out.emplace()) : absl::OkStatus();
  }

  template <typename T>
  absl::Status Read(std::vector<T>& out) const {
    ASSIGN_OR_RETURN(const size_t count, CountElements());
    for (size_t i = 0; i < count; ++i) RETURN_IF_ERROR(Element(i).Require(out.emplace_back()));
    return absl::OkStatus();
  }

  // As Read, but absence is an error.
  template <typename T>
  absl::Status Require(T& out) const {
    return present() ? Read(out) : Error("is required");
  }

 private:
  absl::StatusOr<size_t> CountElements() const;
  JsonField Element(size_t index) const;
  absl::Status WrongType(std::string_view wanted) const;

  const Json* value_;
  std::string path_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_JSON_INPUT_H_
