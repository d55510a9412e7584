#ifndef PLIMSOLL_MODEL_FORMATS_CONFIG_READER_H_
#define PLIMSOLL_MODEL_FORMATS_CONFIG_READER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "model/formats/metadata.h"

namespace plimsoll {

// Reads checked values from GGUF metadata or a flattened config.json. A key without a fallback is
// compulsory, and a null counts as absent. The first error sticks in status(), and a failed read
// gives a harmless value.
class ConfigReader {
 public:
  // `metadata` must outlive this. `prefix` goes in front of every key.
  explicit ConfigReader(const Metadata& metadata, std::string prefix = "")
      : metadata_(metadata), prefix_(std::move(prefix)) {}

  bool Has(std::string_view key) const { return Find(key) != nullptr; }
  bool HasNumbers(std::string_view key) const;
  // Whether `key` is an object of config.json with a value in it.
  bool HasSection(std::string_view key) const;
  // From 1 to `limit`.
  int Count(std::string_view key, int limit, std::optional<int> fallback = {});
  // One count that every layer shares, or an array with one for each.
  std::vector<int> CountPerLayer(std::string_view key, int limit, int layers);
  // Finite, and not negative.
  double Number(std::string_view key, std::optional<double> fallback = {});
  // Finite, and above zero even as a float.
  double Positive(std::string_view key, std::optional<double> fallback = {});
  bool Flag(std::string_view key, bool fallback);
  std::string Text(std::string_view key, std::optional<std::string> fallback = {});
  // Both are empty when absent.
  std::vector<double> Numbers(std::string_view key);
  std::vector<std::string> Texts(std::string_view key);
  // Exact, as a double would not be. Empty unless it is an array of integers.
  std::vector<int64_t> Integers(std::string_view key) const {
    const auto* integers = std::get_if<std::vector<int64_t>>(Find(key));
    return integers != nullptr ? *integers : std::vector<int64_t>{};
  }

  void Fail(const absl::Status& error) { status_.Update(error); }
  const absl::Status& status() const { return status_; }

 private:
  const Metadata::Value* Find(std::string_view key) const;
  template <typename T>
  T Get(std::string_view key, std::optional<T> fallback, std::string_view kind);
  int InRange(std::string_view key, int64_t value, int limit);

  const Metadata& metadata_;
  std::string prefix_;
  absl::Status status_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FORMATS_CONFIG_READER_H_
