#include "coordinator/net/rpc/rpc_method.h"

#include <utility>

#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/gzip_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/message.h"
#include "google/protobuf/wire_format_lite.h"

namespace plimsoll {
namespace {

namespace protobuf = google::protobuf;
using Wire = protobuf::internal::WireFormatLite;

// Adds the memory that parsing `wire` and reading a Request from it will take. False if it is not a
// message. No request's type contains itself, so the recursion is shallow.
bool AddBytesToParse(const protobuf::Descriptor& type, std::string_view wire, int64_t& bytes) {
  constexpr int64_t kBytesPerMessage = 400;
  constexpr int64_t kBytesPerField = 112;
  constexpr int64_t kBytesPerPackedByte = 20;
  protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(wire.data()),
                                       static_cast<int>(wire.size()));
  while (const uint32_t tag = input.ReadTag()) {
    bytes += kBytesPerField;
    if (Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
      if (Wire::GetTagWireType(tag) == Wire::WIRETYPE_START_GROUP) return false;
      if (!Wire::SkipField(&input, tag)) return false;
      continue;
    }
    int size = 0;
    if (!input.ReadVarintSizeAsInt(&size) || !input.Skip(size)) return false;
    const std::string_view value = wire.substr(input.CurrentPosition() - size, size);
    const protobuf::FieldDescriptor* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
    if (field != nullptr && field->message_type() != nullptr) {
      bytes += kBytesPerMessage;
      if (!AddBytesToParse(*field->message_type(), value, bytes)) return false;
    } else if (field != nullptr && field->is_packable()) {
      bytes += kBytesPerPackedByte * size;
    } else if (field != nullptr && std::string_view(field->name()).ends_with("_json")) {
      bytes += 3 * BytesToParseJson(value);  // It is copied into a larger document.
    } else {
      bytes += int64_t{3} * size;
    }
  }
  return input.ConsumedEntireMessage();
}

}  // namespace

RpcMethod OneAtATime(RpcMethod method, const absl::Status& refusal) {
  method.take_turn = [refusal, latest = std::make_shared<std::weak_ptr<void>>()]()
      -> absl::StatusOr<std::shared_ptr<void>> {
    if (!latest->expired()) return refusal;
    std::shared_ptr<void> turn = std::make_shared<bool>();
    *latest = turn;
    return turn;
  };
  return method;
}

absl::Status ParseMessage(CallInput& input, protobuf::Message& message) {
  const std::string wire = std::move(input.body);
  int64_t bytes = 0;
  const bool is_message = AddBytesToParse(*message.GetDescriptor(), wire, bytes);
  if (is_message) RETURN_IF_ERROR(input.budget.CheckWork(bytes));
  if (is_message && message.ParseFromString(wire)) return absl::OkStatus();
  return InvalidArgument("the message is not a {}, or a string in it is not UTF-8",
                         message.GetTypeName());
}

// As a field's tag, gzip's first byte has a type that does not exist, and zlib's is field 15.
bool IsCompressed(std::string_view message) {
  return message.starts_with('\x1f') || message.starts_with('\x78');
}

absl::StatusOr<std::string> Inflate(std::string_view message, int64_t limit_bytes) {
  protobuf::io::ArrayInputStream compressed(message.data(), static_cast<int>(message.size()));
  protobuf::io::GzipInputStream stream(&compressed);
  std::string inflated;
  const void* data = nullptr;
  int size = 0;
  while (stream.Next(&data, &size)) {
    if (std::ssize(inflated) + size > limit_bytes) return BodyTooLarge();
    inflated.append(static_cast<const char*>(data), size);
  }
  if (stream.ZlibErrorCode() < 0) return InvalidArgument("the compressed message is damaged");
  return inflated;
}

}  // namespace plimsoll
