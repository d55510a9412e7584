#include "proto/delivery.h"

#include <xxhash.h>

#include <algorithm>
#include <cstring>

#include "base/status.h"
#include "model/hub/hub.h"
#include "plimsoll/v1/delivery.pb.h"

namespace plimsoll {
namespace {

using Setting = v1::ModelHeaders::Setting;

// Far from overflow, whatever is added to it.
constexpr int64_t kMaxFileBytes = int64_t{1} << 50;

void Append(bool value, Setting& setting) { setting.add_integers(value ? 1 : 0); }
void Append(int64_t value, Setting& setting) { setting.add_integers(value); }
void Append(double value, Setting& setting) { setting.add_numbers(value); }
void Append(const std::string& value, Setting& setting) { setting.add_texts(value); }
template <typename T>
void Append(const std::vector<T>& values, Setting& setting) {
  for (const T& value : values) Append(value, setting);
}

absl::StatusOr<Metadata::Value> ValueOf(const Setting& setting) {
  const std::vector<int64_t> integers(setting.integers().begin(), setting.integers().end());
  const std::vector<double> numbers(setting.numbers().begin(), setting.numbers().end());
  const std::vector<std::string> texts(setting.texts().begin(), setting.texts().end());
  const int64_t integer = integers.empty() ? 0 : integers.front();
  const Metadata::Value kinds[] = {integer != 0,
                                   integer,
                                   numbers.empty() ? 0.0 : numbers.front(),
                                   texts.empty() ? std::string() : texts.front(),
                                   integers,
                                   numbers,
                                   texts};
  static_assert(sizeof(kinds) / sizeof(kinds[0]) == std::variant_size_v<Metadata::Value>);
  for (const Metadata::Value& value : kinds) {
    if (std::cmp_equal(value.index(), setting.kind())) return value;
  }
  return Internal("the model's headers have a setting of kind {}", setting.kind());
}

absl::StatusOr<Header> HeaderOf(const v1::ModelHeaders::Header& message) {
  if (message.file_bytes() < 0 || message.file_bytes() > kMaxFileBytes) {
    return Internal("the model's headers have a file of {} bytes", message.file_bytes());
  }
  Header header{.digest = message.digest()};
  for (const v1::ModelHeaders::Tensor& tensor : message.tensors()) {
    if (tensor.offset() < 0 || tensor.offset() > kMaxFileBytes) {
      return Internal("the model's headers have a tensor at byte {}", tensor.offset());
    }
    header.tensors.push_back({.name = tensor.name(),
                              .type_name = tensor.type_name(),
                              .shape = {tensor.shape().begin(), tensor.shape().end()},
                              .offset = tensor.offset()});
    if (tensor.has_byte_size()) header.tensors.back().byte_size = tensor.byte_size();
  }
  return header;
}

}  // namespace

bool IsChunk(const Extent& extent) {
  const auto is_small = [](int64_t number) { return number > 0 && number <= kMaxChunkSpan; };
  return extent.file >= 0 && extent.offset >= 0 && extent.offset <= kMaxFileBytes &&
         is_small(extent.bytes) && is_small(extent.count) && is_small(extent.stride) &&
         extent.stride >= extent.bytes && is_small(SpanOf(extent));
}

std::vector<Extent> ChunksOf(const Extent& extent) {
  std::vector<Extent> chunks;
  if (extent.count > 1 && extent.stride <= kMaxChunkSpan) {
    const int64_t most_runs = kMaxChunkSpan / extent.stride;
    for (int64_t run = 0; run < extent.count; run += most_runs) {
      chunks.push_back({extent.file, extent.offset + run * extent.stride, extent.bytes,
                        std::min(most_runs, extent.count - run), extent.stride});
    }
    return chunks;
  }
  for (int64_t run = 0; run < extent.count; ++run) {
    for (int64_t done = 0; done < extent.bytes; done += kMaxChunkSpan) {
      const int64_t bytes = std::min(kMaxChunkSpan, extent.bytes - done);
      chunks.push_back({extent.file, extent.offset + run * extent.stride + done, bytes, 1, bytes});
    }
  }
  return chunks;
}

// The gaps are read too, because a read for each run would be a request for each to the hub.
absl::Status ReadChunk(const File& file, const Extent& chunk, std::string& bytes) {
  bytes.resize(SpanOf(chunk));
  RETURN_IF_ERROR(file.Read(chunk.offset, std::as_writable_bytes(std::span(bytes))));
  for (int64_t run = 1; run < chunk.count; ++run) {
    std::memmove(&bytes[run * chunk.bytes], &bytes[run * chunk.stride], chunk.bytes);
  }
  bytes.resize(SizeOf(chunk));
  return absl::OkStatus();
}

void ToProto(const Extent& extent, v1::FileExtent* out) {
  out->set_file(extent.file);
  out->set_offset(extent.offset);
  out->set_bytes(extent.bytes);
  out->set_count(extent.count);
  out->set_stride(extent.stride);
}

Extent FromProto(const v1::FileExtent& extent) {
  return {extent.file(), extent.offset(), extent.bytes(), extent.count(), extent.stride()};
}

uint64_t ChecksumOf(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

uint64_t StampOf(const Model& model) {
  std::string stamps;
  for (const auto& file : model.files) stamps += file->Stamp() + file->StatedSha256() + "\n";
  return ChecksumOf(stamps);
}

bool IsOnDisk(const Model& model) {
  return std::ranges::none_of(model.files, [](const auto& file) { return file->Stamp().empty(); });
}

uint64_t ContentIdOf(const Model& model) {
  const std::optional<TensorType> type = model.spec.quantised_on_load;
  std::string identity =
      fmt::format("{}\n{}\n", model.fingerprint, type ? static_cast<int>(*type) : -1);
  const Range draft = model.model_headers ? model.model_headers->DraftHeaders() : Range();
  for (int i = 0; i < std::ssize(model.files); ++i) {
    const std::string& source = i < draft.begin ? model.source
                                : i < draft.end ? model.draft_source
                                                : model.adapter_source;
    identity += (IsHubSource(source) ? source : model.files[i]->Stamp()) + "\n";
  }
  return ChecksumOf(identity);
}

std::string EncodeModelHeaders(const ModelHeaders& model_headers) {
  v1::ModelHeaders message;
  message.set_is_gguf(model_headers.is_gguf);
  message.set_adapter(static_cast<int32_t>(model_headers.adapter));
  message.set_draft_files(model_headers.draft_files);
  message.set_draft_is_gguf(model_headers.draft_is_gguf);
  for (const auto& [key, value] : model_headers.settings.values) {
    Setting& setting = *message.add_settings();
    setting.set_key(key);
    setting.set_kind(static_cast<int32_t>(value.index()));
    std::visit([&setting](const auto& held) { Append(held, setting); }, value);
  }
  for (const Header& header : model_headers.headers) {
    v1::ModelHeaders::Header& added = *message.add_headers();
    added.set_file_bytes(header.file->size());
    added.set_digest(header.digest);
    for (const StoredTensor& stored : header.tensors) {
      v1::ModelHeaders::Tensor& tensor = *added.add_tensors();
      tensor.set_name(stored.name);
      tensor.set_type_name(stored.type_name);
      tensor.mutable_shape()->Add(stored.shape.begin(), stored.shape.end());
      tensor.set_offset(stored.offset);
      if (stored.byte_size) tensor.set_byte_size(*stored.byte_size);
    }
  }
  return message.SerializeAsString();
}

absl::StatusOr<ModelHeaders> DecodeModelHeaders(const std::string& bytes,
                                                const FileMaker& make_file) {
  v1::ModelHeaders message;
  if (!message.ParseFromString(bytes) || message.headers().empty() ||
      message.headers_size() > kMaxParts || message.draft_files() < 0 ||
      message.draft_files() >= message.headers_size() - (message.adapter() != 0 ? 1 : 0)) {
    return Internal("the model's headers are damaged");
  }
  ModelHeaders model_headers{.is_gguf = message.is_gguf(),
                             .settings_file = "the model's headers",
                             .adapter = static_cast<AdapterFormat>(message.adapter()),
                             .draft_files = message.draft_files(),
                             .draft_is_gguf = message.draft_is_gguf()};
  for (const Setting& setting : message.settings()) {
    ASSIGN_OR_RETURN(model_headers.settings.values[setting.key()], ValueOf(setting));
  }
  for (int file = 0; file < message.headers_size(); ++file) {
    ASSIGN_OR_RETURN(model_headers.headers.emplace_back(), HeaderOf(message.headers(file)));
    model_headers.headers.back().file = make_file(file, message.headers(file).file_bytes());
  }
  return model_headers;
}

}  // namespace plimsoll
