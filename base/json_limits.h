#ifndef PLIMSOLL_BASE_JSON_LIMITS_H_
#define PLIMSOLL_BASE_JSON_LIMITS_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "base/log.h"
#include "fmt/core.h"
#include "nlohmann/json.hpp"

namespace plimsoll {

// For Json::sax_parse, which has no limits of its own. It stops at a text that is nested too deep
// or has too many values. By itself it builds nothing, and so takes constant memory.
template <typename Json>
class JsonLimitChecker : public nlohmann::json_sax<Json> {
 public:
  JsonLimitChecker(int max_depth, int max_values)
      : max_depth_(max_depth), max_values_(max_values) {}

  // Why the parse failed, as the rest of a sentence about the text.
  const std::string& problem() const { return problem_; }
  bool is_malformed() const { return is_malformed_; }

  bool null() override { return CountValue(); }
  bool boolean(bool) override { return CountValue(); }
  bool number_integer(int64_t) override { return CountValue(); }
  bool number_unsigned(uint64_t) override { return CountValue(); }
  bool number_float(double, const std::string&) override { return CountValue(); }
  bool string(std::string&) override { return CountValue(); }
  bool binary(typename Json::binary_t&) override { return CountValue(); }
  bool key(std::string&) override { return true; }
  bool start_object(size_t) override { return Enter(); }
  bool start_array(size_t) override { return Enter(); }
  bool end_object() override { return Leave(); }
  bool end_array() override { return Leave(); }

  bool parse_error(size_t, const std::string&, const typename Json::exception& error) override {
    // Without the library's "[json.exception...] " tag, or its copy of a string of any length.
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find(' ') + 1);
    constexpr size_t kMaxReasonBytes = 300;
    is_malformed_ = true;
    return Fail("is not valid JSON: " +
                Printable(reason.substr(0, std::min(reason.find("; last read"), kMaxReasonBytes))));
  }

 protected:
  // Each is false if the parse must stop.
  bool CountValue() {
    return ++values_ <= max_values_ || Fail(fmt::format("has more than {} values", max_values_));
  }
  bool Enter() {
    return ++depth_ <= max_depth_ ||
           Fail(fmt::format("is nested more than {} levels deep", max_depth_));
  }
  bool Leave() {
    --depth_;
    return CountValue();
  }
  bool Fail(std::string problem) {
    problem_ = std::move(problem);
    return false;
  }

 private:
  const int max_depth_;
  const int max_values_;
  int depth_ = 0;
  int values_ = 0;
  std::string problem_;
  bool is_malformed_ = false;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_BASE_JSON_LIMITS_H_
