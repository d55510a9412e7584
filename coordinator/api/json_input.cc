#include "coordinator/api/json_input.h"

#include <cmath>
#include <limits>

#include "absl/container/flat_hash_map.h"
#include "base/json_limits.h"
#include "coordinator/request/request.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

// Builds a document within the limits. The library's own builder has none, and searches and copies
// an ordered object as it grows.
class DocumentBuilder final : public JsonLimitChecker<Json> {
 public:
  DocumentBuilder() : JsonLimitChecker(kMaxJsonDepth, kMaxJsonValues) {}

  Json& document() { return document_; }

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(number_integer_t value) override { return Add(value); }
  bool number_unsigned(number_unsigned_t value) override { return Add(value); }
  bool number_float(number_float_t value, const string_t&) override { return Add(value); }
  bool string(string_t& value) override { return Add(value); }
  bool start_object(size_t) override { return Open(); }
  bool start_array(size_t) override { return Open(); }

  bool key(string_t& key) override {
    open_.back().keys.push_back(key);
    return open_.back().keys.size() <= kMaxJsonKeys ||
           Fail(fmt::format("has an object with more than {} keys", kMaxJsonKeys));
  }

  bool end_array() override { return Close(std::move(open_.back().values)); }

  // A key that is repeated keeps its first place and its last value, as in Python.
  bool end_object() override {
    Container& open = open_.back();
    Json::object_t members;
    members.reserve(open.keys.size());
    absl::flat_hash_map<std::string_view, Json*> places;
    places.reserve(open.keys.size());
    for (size_t i = 0; i < open.keys.size(); ++i) {
      Json*& place = places[open.keys[i]];
      if (place == nullptr) place = &members.emplace_back(open.keys[i], nullptr).second;
      *place = std::move(open.values[i]);
    }
    return Close(std::move(members));
  }

 private:
  struct Container {
    std::vector<std::string> keys;  // Of an object.
    Json::array_t values;
  };

  void Put(Json value) {
    (open_.empty() ? document_ : open_.back().values.emplace_back()) = std::move(value);
  }

  bool Add(Json value) {
    Put(std::move(value));
    return CountValue();
  }

  bool Open() {
    open_.emplace_back();
    return Enter();
  }

  bool Close(Json container) {
    open_.pop_back();
    Put(std::move(container));
    return Leave();
  }

  std::vector<Container> open_;  // Outermost first.
  Json document_;
};

}  // namespace

absl::StatusOr<Json> ParseJsonObject(std::string_view text, std::string_view field) {
  const auto error = [field](std::string_view problem) {
    return field.empty() ? InvalidArgument("the request's body {}", problem)
                         : FieldError(field, problem);
  };
  DocumentBuilder builder;
  if (!Json::sax_parse(text, &builder)) return error(builder.problem());
  Json& json = builder.document();
  if (!json.is_object()) return error("must be a JSON object");
  return absl::StatusOr<Json>(absl::in_place, std::move(json));
}

std::string WriteJson(const Json& json) {
  return json.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

bool JsonField::present() const { return !value_->is_null(); }

absl::Status JsonField::Error(std::string_view problem) const { return FieldError(path_, problem); }

absl::Status JsonField::WrongType(std::string_view wanted) const {
  const std::string found = value_->is_object()   ? "an object"
                            : value_->is_array()  ? "a list"
                            : value_->is_string() ? "a string"
                                                  : WriteJson(*value_);
  return Error(fmt::format("must be {}, not {}", wanted, found));
}

JsonField JsonField::operator[](std::string_view key) const {
  static const Json kAbsent;
  const auto found = value_->find(std::string(key));
  return JsonField(found == value_->end() ? kAbsent : *found,
                   fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", key));
}

absl::Status JsonField::CheckObject() const {
  return !present() || value_->is_object() ? absl::OkStatus() : WrongType("an object");
}

absl::StatusOr<size_t> JsonField::CountElements() const {
  if (present() && !value_->is_array()) return WrongType("a list");
  return value_->size();
}

JsonField JsonField::Element(size_t index) const {
  return JsonField((*value_)[index], fmt::format("{}[{}]", path_, index));
}

absl::StatusOr<std::vector<JsonField>> JsonField::Elements() const {
  ASSIGN_OR_RETURN(const size_t count, CountElements());
  std::vector<JsonField> elements;
  for (size_t i = 0; i < count; ++i) elements.push_back(Element(i));
  return elements;
}

absl::StatusOr<std::vector<JsonField>> JsonField::Objects(size_t limit) const {
  ASSIGN_OR_RETURN(const size_t count, CountElements());
  if (count > limit) return Error(fmt::format("has {} entries; the limit is {}", count, limit));
  ASSIGN_OR_RETURN(std::vector<JsonField> elements, Elements());
  for (const JsonField& element : elements) RETURN_IF_ERROR(element.CheckObject());
  return elements;
}

absl::Status JsonField::Read(bool& out) const {
  if (!present()) return absl::OkStatus();
  if (!value_->is_boolean()) return WrongType("true or false");
  out = value_->get<bool>();
  return absl::OkStatus();
}

absl::Status JsonField::Read(int& out) const {
  if (!present()) return absl::OkStatus();
  // Clients in some languages write 40 as 40.0.
  if (!value_->is_number()) return WrongType("an integer");
  const auto number = value_->get<double>();
  if (number != std::trunc(number)) return WrongType("an integer");
  if (std::abs(number) > std::numeric_limits<int>::max()) return WrongType("a 32-bit integer");
  out = static_cast<int>(number);
  return absl::OkStatus();
}

absl::Status JsonField::Read(uint64_t& out) const {
  if (!present()) return absl::OkStatus();
  if (value_->is_number_float()) {
    constexpr double kLargestExact = 0x1p53;
    const auto number = value_->get<double>();
    if (number == std::trunc(number) && std::abs(number) <= kLargestExact) {
      out = static_cast<uint64_t>(static_cast<int64_t>(number));
      return absl::OkStatus();
    }
  }
  if (!value_->is_number_integer()) return WrongType("a 64-bit integer");
  out = value_->get<uint64_t>();
  return absl::OkStatus();
}

absl::Status JsonField::Read(float& out) const {
  if (!present()) return absl::OkStatus();
  if (!value_->is_number()) return WrongType("a number");
  if (std::abs(value_->get<double>()) > std::numeric_limits<float>::max()) {
    return WrongType("a 32-bit number");
  }
  out = value_->get<float>();
  return absl::OkStatus();
}

absl::Status JsonField::Read(std::string& out) const {
  if (!present()) return absl::OkStatus();
  if (!value_->is_string()) return WrongType("a string");
  out = value_->get<std::string>();
  return absl::OkStatus();
}

}  // namespace plimsoll
