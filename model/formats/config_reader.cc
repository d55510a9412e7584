#include "model/formats/config_reader.h"

#include <cmath>
#include <limits>

#include "base/status.h"

namespace plimsoll {
namespace {

bool IsNull(const Metadata::Value& value) {
  const auto* list = std::get_if<std::vector<std::string>>(&value);
  return list != nullptr && list->empty();
}

}  // namespace

const Metadata::Value* ConfigReader::Find(std::string_view key) const {
  const auto found = metadata_.values.find(prefix_ + std::string(key));
  return found == metadata_.values.end() || IsNull(found->second) ? nullptr : &found->second;
}

bool ConfigReader::HasNumbers(std::string_view key) const {
  return std::get_if<std::vector<int64_t>>(Find(key)) != nullptr ||
         std::get_if<std::vector<double>>(Find(key)) != nullptr;
}

bool ConfigReader::HasSection(std::string_view key) const {
  const std::string section = fmt::format("{}{}.", prefix_, key);
  for (auto entry = metadata_.values.lower_bound(section);
       entry != metadata_.values.end() && entry->first.starts_with(section); ++entry) {
    if (!IsNull(entry->second)) return true;
  }
  return false;
}

template <typename T>
T ConfigReader::Get(std::string_view key, std::optional<T> fallback, std::string_view kind) {
  const Metadata::Value* value = Find(key);
  if (value == nullptr) {
    if (!fallback) Fail(InvalidArgument("{}{} is missing", prefix_, key));
    return fallback.value_or(T{});
  }
  if (const T* typed = std::get_if<T>(value)) return *typed;
  Fail(InvalidArgument("{}{} must be {}", prefix_, key, kind));
  return T{};
}

int ConfigReader::InRange(std::string_view key, int64_t value, int limit) {
  if (value >= 1 && value <= limit) return static_cast<int>(value);
  Fail(InvalidArgument("{}{} is {}; it must be from 1 to {}", prefix_, key, value, limit));
  return 1;
}

int ConfigReader::Count(std::string_view key, int limit, std::optional<int> fallback) {
  // JSON has one kind of number, and some tools write 8192.0.
  if (const auto* real = std::get_if<double>(Find(key));
      real != nullptr && *real == std::floor(*real) && std::abs(*real) < 1e15) {
    return InRange(key, static_cast<int64_t>(*real), limit);
  }
  return InRange(key, Get<int64_t>(key, fallback, "a whole number"), limit);
}

std::vector<int> ConfigReader::CountPerLayer(std::string_view key, int limit, int layers) {
  const auto* values = std::get_if<std::vector<int64_t>>(Find(key));
  std::vector<int> counts(layers, values == nullptr ? Count(key, limit) : 1);
  if (values == nullptr) return counts;
  if (std::ssize(*values) != layers) {
    Fail(InvalidArgument("{}{} has {} values for {} layers", prefix_, key, values->size(), layers));
    return counts;
  }
  for (int i = 0; i < layers; ++i) counts[i] = InRange(key, (*values)[i], limit);
  return counts;
}

double ConfigReader::Number(std::string_view key, std::optional<double> fallback) {
  const auto* whole = std::get_if<int64_t>(Find(key));
  const double value =
      whole != nullptr ? static_cast<double>(*whole) : Get<double>(key, fallback, "a number");
  if (value >= 0 && value <= std::numeric_limits<float>::max()) return value;
  Fail(InvalidArgument("{}{} is {}; it must be finite and not negative", prefix_, key, value));
  return 1;
}

double ConfigReader::Positive(std::string_view key, std::optional<double> fallback) {
  const double value = Number(key, fallback);
  if (value >= std::numeric_limits<float>::min()) return value;
  Fail(InvalidArgument("{}{} is {}; it must be above zero", prefix_, key, value));
  return 1;
}

bool ConfigReader::Flag(std::string_view key, bool fallback) {
  return Get<bool>(key, fallback, "true or false");
}

std::string ConfigReader::Text(std::string_view key, std::optional<std::string> fallback) {
  return Get<std::string>(key, std::move(fallback), "a string");
}

std::vector<double> ConfigReader::Numbers(std::string_view key) {
  if (const auto* whole = std::get_if<std::vector<int64_t>>(Find(key))) {
    return {whole->begin(), whole->end()};
  }
  return Get<std::vector<double>>(key, std::vector<double>{}, "a list of numbers");
}

std::vector<std::string> ConfigReader::Texts(std::string_view key) {
  return Get<std::vector<std::string>>(key, std::vector<std::string>{}, "a list of strings");
}

}  // namespace plimsoll
