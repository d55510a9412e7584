#include "proto/message_json.h"

#include "base/status.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"
#include "google/protobuf/util/json_util.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

using google::protobuf::FieldDescriptor;
using Json = nlohmann::ordered_json;

void UnquoteIntegers(const google::protobuf::Descriptor& type, Json& object) {
  for (auto& [name, value] : object.items()) {
    const FieldDescriptor& field = *type.FindFieldByName(name);
    // A map is printed as an object of its values, and not as a list of its entries.
    const FieldDescriptor& kind = field.is_map() ? *field.message_type()->map_value() : field;
    const auto unquote = [&kind](Json& item) {
      if (kind.cpp_type() == FieldDescriptor::CPPTYPE_INT64) {
        item = std::stoll(item.get<std::string>());
      } else if (kind.message_type() != nullptr) {
        UnquoteIntegers(*kind.message_type(), item);
      }
    };
    if (field.is_repeated()) {
      for (Json& item : value) unquote(item);
    } else {
      unquote(value);
    }
  }
}

}  // namespace

absl::StatusOr<std::string> MessageJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  std::string text;
  const auto printed = google::protobuf::util::MessageToJsonString(message, &text, options);
  if (!printed.ok()) return Internal("cannot print JSON: {}", printed.ToString());
  Json json = Json::parse(text);
  UnquoteIntegers(*message.GetDescriptor(), json);
  return json.dump(2, ' ', /*ensure_ascii=*/true) + "\n";  // So no control reaches a terminal.
}

}  // namespace plimsoll
