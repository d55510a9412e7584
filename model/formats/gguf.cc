#include "model/formats/gguf.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <type_traits>
#include <utility>

#include "base/size.h"
#include "base/status.h"
#include "model/files/damage.h"
#include "model/files/digest.h"
#include "model/formats/file_names.h"

namespace plimsoll {
namespace {

static_assert(std::endian::native == std::endian::little);

// The largest real headers are about 16 MiB, with 1.3 million array elements.
constexpr int64_t kMaxGgufHeaderBytes = 64 * kMiB;
constexpr uint64_t kMaxArrayElements = 4'000'000;  // Over all arrays.
constexpr uint64_t kMaxKeys = 65'536;
constexpr uint64_t kMaxNameBytes = 1024;
constexpr uint32_t kMaxRank = 4;

// A small first read covers a part without a vocabulary; large later ones save round trips.
constexpr int64_t kFirstGgufReadBytes = 128 * kKiB;
constexpr int64_t kLaterReadBytes = 4 * kMiB;

enum class ValueType : uint32_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kArray,
  kU64,
  kI64,
  kF64,
};

// Indexed by type id; retired ids are empty.
constexpr std::string_view kTypeNames[] = {
    "F32",     "F16",   "Q4_0",   "Q4_1",  "",         "",         "Q5_0",     "Q5_1",    "Q8_0",
    "Q8_1",    "Q2_K",  "Q3_K",   "Q4_K",  "Q5_K",     "Q6_K",     "Q8_K",     "IQ2_XXS", "IQ2_XS",
    "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S",    "IQ4_XS",   "I8",       "I16",     "I32",
    "I64",     "F64",   "IQ1_M",  "BF16",  "Q4_0_4_4", "Q4_0_4_8", "Q4_0_8_8", "TQ1_0",   "TQ2_0",
    "",        "",      "",       "MXFP4", "NVFP4",    "Q1_0",     "Q2_0"};

std::string TypeName(uint32_t id) {
  if (id < std::size(kTypeNames) && !kTypeNames[id].empty()) return std::string(kTypeNames[id]);
  return fmt::format("number {}", id);
}

// The first error sticks, and from then on every read gives zero or nothing.
class Parser {
 public:
  explicit Parser(const File& file) : file_(file) {}

  absl::Status Parse(Header& header) {
    RETURN_IF_ERROR(CheckMagicAndVersion());
    const uint64_t tensors = Count("tensors", kMaxTensors);
    const uint64_t keys = Count("keys", kMaxKeys);
    for (uint64_t i = 0; i < keys && status_.ok(); ++i) ReadKey(header.metadata);
    for (uint64_t i = 0; i < tensors && status_.ok(); ++i) header.tensors.push_back(ReadTensor());
    RETURN_IF_ERROR(status_);

    const int64_t* stated = header.metadata.Find<int64_t>("general.alignment");
    const int64_t alignment = stated != nullptr ? *stated : 32;
    if (alignment < 1 || alignment > kGiB || !std::has_single_bit<uint64_t>(alignment)) {
      Damaged(fmt::format("general.alignment is {}, not a power of two", alignment));
      return status_;
    }
    for (StoredTensor& tensor : header.tensors) tensor.offset += RoundUp(position_, alignment);
    Digest digest;
    digest.Add(std::string_view{buffer_}.substr(0, position_));
    header.digest = digest.Finish();
    return absl::OkStatus();
  }

 private:
  void Damaged(std::string_view cause) {
    status_.Update(InvalidArgument("{} is damaged: {}; download it again", file_.name(), cause));
  }

  void Refill(int64_t end) {
    if (end > file_.size()) {
      status_ = InvalidArgument(
          "{} is truncated: it ends inside its header, after {} bytes; "
          "download it again",
          file_.name(), file_.size());
    } else if (end > kMaxGgufHeaderBytes) {
      Damaged(fmt::format("its header is over the limit of {}", FormatSize(kMaxGgufHeaderBytes)));
    } else {
      const int64_t have = std::ssize(buffer_);
      const int64_t step = have == 0 ? kFirstGgufReadBytes : kLaterReadBytes;
      buffer_.resize(std::clamp(have + step, end, file_.size()));
      status_ = file_.Read(have, std::as_writable_bytes(std::span(buffer_)).subspan(have));
    }
  }

  // Valid until the next read.
  std::string_view Bytes(int64_t count) {
    if (status_.ok() && position_ + count > std::ssize(buffer_)) Refill(position_ + count);
    if (!status_.ok()) return {};
    position_ += count;
    return std::string_view{buffer_}.substr(position_ - count, count);
  }

  template <typename T>
  T Read() {
    if constexpr (std::is_same_v<T, std::string>) {
      return std::string(Bytes(Count("bytes in a string", kMaxGgufHeaderBytes)));
    } else {
      T value{};
      const std::string_view bytes = Bytes(sizeof(T));
      if (!bytes.empty()) std::memcpy(&value, bytes.data(), sizeof(T));
      return value;
    }
  }

  int64_t Count(std::string_view what, uint64_t limit) {
    const auto count = Read<uint64_t>();
    if (count <= limit) return static_cast<int64_t>(count);
    Damaged(fmt::format("it claims {} {}, and the limit is {}", count, what, limit));
    return 0;
  }

  std::string ReadName() { return std::string(Bytes(Count("bytes in a name", kMaxNameBytes))); }

  absl::Status CheckMagicAndVersion() {
    if (file_.size() > 0) Refill(1);
    RETURN_IF_ERROR(status_);
    if (!buffer_.starts_with("GGUF")) return WrongKindOfFile(file_.name(), buffer_, "a GGUF file");
    position_ = 4;
    const auto version = Read<uint32_t>();
    if (!status_.ok() || version == 2 || version == 3) return status_;
    if (version != 0 && version % (1 << 24) == 0) {
      return Unsupported("{} is a big-endian GGUF file; use a little-endian one", file_.name());
    }
    return Unsupported(
        "{} is GGUF version {}; versions 2 and 3 are supported, so download or "
        "convert the model again",
        file_.name(), version);
  }

  // One `Stored`, or an array of `count`, widened to `Kept`.
  template <typename Stored, typename Kept>
  Metadata::Value ReadAs(std::optional<int64_t> count) {
    if (!count) return static_cast<Kept>(Read<Stored>());
    std::vector<Kept> values;
    values.reserve(*count);
    while (std::ssize(values) < *count && status_.ok()) values.push_back(Read<Stored>());
    return values;
  }

  Metadata::Value ReadValue(const std::string& key) {
    auto type = Read<ValueType>();
    std::optional<int64_t> count;
    if (type == ValueType::kArray) {
      type = Read<ValueType>();
      count = Count("array elements", elements_left_);
      elements_left_ -= *count;
    }
    switch (type) {
      case ValueType::kU8:
        return ReadAs<uint8_t, int64_t>(count);
      case ValueType::kI8:
        return ReadAs<int8_t, int64_t>(count);
      case ValueType::kU16:
        return ReadAs<uint16_t, int64_t>(count);
      case ValueType::kI16:
        return ReadAs<int16_t, int64_t>(count);
      case ValueType::kU32:
        return ReadAs<uint32_t, int64_t>(count);
      case ValueType::kI32:
        return ReadAs<int32_t, int64_t>(count);
      case ValueType::kU64:
      case ValueType::kI64:
        return ReadAs<int64_t, int64_t>(count);
      case ValueType::kF32:
        return ReadAs<float, double>(count);
      case ValueType::kF64:
        return ReadAs<double, double>(count);
      case ValueType::kString:
        return ReadAs<std::string, std::string>(count);
      case ValueType::kBool:
        if (count) return ReadAs<uint8_t, int64_t>(count);
        return Read<uint8_t>() != 0;
      case ValueType::kArray:
        break;
    }
    Damaged(
        fmt::format("key '{}' holds values of type {}", Excerpt(key), static_cast<uint32_t>(type)));
    return false;
  }

  void ReadKey(Metadata& metadata) {
    const std::string key = ReadName();
    if (!metadata.values.emplace(key, ReadValue(key)).second) {
      Damaged(fmt::format("key '{}' appears twice", Excerpt(key)));
    }
  }

  StoredTensor ReadTensor() {
    constexpr uint64_t kMaxExtent = uint64_t{1} << 50;
    StoredTensor tensor{.name = ReadName()};
    const auto rank = Read<uint32_t>();
    if (rank > kMaxRank) {
      Damaged(fmt::format("tensor '{}' claims {} dimensions", Excerpt(tensor.name), rank));
    }
    for (uint32_t i = 0; i < rank && status_.ok(); ++i) {
      tensor.shape.insert(tensor.shape.begin(), Count("values along a tensor", kMaxExtent));
    }
    tensor.type_name = TypeName(Read<uint32_t>());
    tensor.offset = Count("bytes before a tensor", kMaxExtent);
    return tensor;
  }

  const File& file_;
  std::string buffer_;  // The file from its first byte.
  int64_t position_ = 0;
  uint64_t elements_left_ = kMaxArrayElements;
  absl::Status status_;
};

int64_t SplitKey(const Header& header, std::string_view key) {
  const int64_t* value = header.metadata.Find<int64_t>(key);
  return value != nullptr ? *value : 0;
}

absl::StatusOr<Header> ReadPath(const Folder& folder, const std::string& path) {
  ASSIGN_OR_RETURN(std::shared_ptr<const File> file, folder.Open(path));
  return ReadGgufHeader(std::move(file));
}

bool StartsAsGguf(const File& file) {
  std::string magic(4, '\0');
  return !file.Read(0, std::as_writable_bytes(std::span(magic))).ok() || magic == "GGUF";
}

// Some publishers name runs of one file's bytes as if they were the parts of a split model.
absl::Status CheckPartsAreFiles(const Folder& folder, const std::string& path) {
  std::vector<std::string> paths = PartPaths(path);
  if (paths.size() < 2 || paths.size() > kMaxParts) return absl::OkStatus();
  const auto second = folder.Open(paths[1]);
  if (!second.ok() || StartsAsGguf(**second)) return absl::OkStatus();
  const auto first = ReadPath(folder, paths[0]);
  if (!first.ok() || SplitKey(*first, "split.count") > 1) return absl::OkStatus();
  return WithContext(MustBeJoined(WithoutPartNumber(path), paths), folder.name());
}

// The paths of all parts, given one part and its header. A merged file may keep a part's name.
absl::StatusOr<std::vector<std::string>> Siblings(const std::string& path, const Header& header) {
  const int64_t count = SplitKey(header, "split.count");
  if (count <= 1) return std::vector{path};
  std::vector<std::string> paths = PartPaths(path);
  if (std::ssize(paths) != count) {
    return InvalidArgument(
        "{} is one of {} parts, which are found by name; call them "
        "NAME-00001-of-{:05}.gguf and so on",
        header.file->name(), count, count);
  }
  return paths;
}

absl::Status CheckPart(const Header& header, int64_t index, int64_t count) {
  const int64_t stated_index = SplitKey(header, "split.no");
  const int64_t stated_count = SplitKey(header, "split.count");
  if (stated_index == index && stated_count == count) return absl::OkStatus();
  return InvalidArgument(
      "{} is named as part {} of {}, but its header has split.no {} and "
      "split.count {}; download it again",
      header.file->name(), index + 1, count, stated_index, stated_count);
}

// Only the first part's metadata is the model's; dropping the rest bounds memory.
absl::StatusOr<Header> ReadGgufPart(std::shared_ptr<const File> file) {
  ASSIGN_OR_RETURN(Header header, ReadGgufHeader(std::move(file)));
  std::erase_if(header.metadata.values,
                [](const auto& entry) { return !entry.first.starts_with("split."); });
  return header;
}

}  // namespace

absl::StatusOr<Header> ReadGgufHeader(std::shared_ptr<const File> file) {
  Header header{.file = std::move(file)};
  RETURN_IF_ERROR(Parser(*header.file).Parse(header));
  return header;
}

absl::StatusOr<Header> ReadFirstGgufPart(const Folder& folder, const std::string& path) {
  absl::StatusOr<Header> named = ReadPath(folder, path);
  if (absl::IsInvalidArgument(named.status()) ||
      (named.ok() && SplitKey(*named, "split.count") <= 1)) {
    RETURN_IF_ERROR(CheckPartsAreFiles(folder, path));
  }
  ASSIGN_OR_RETURN(Header header, std::move(named));
  ASSIGN_OR_RETURN(const std::vector<std::string> paths, Siblings(path, header));
  if (paths.front() == path) return header;
  ASSIGN_OR_RETURN(std::vector<Header> first, ReadHeaders(folder, {paths.front()}, ReadGgufHeader));
  RETURN_IF_ERROR(CheckPart(first.front(), 0, std::ssize(paths)));
  return std::move(first.front());
}

absl::StatusOr<GgufParts> ReadGgufParts(const Folder& folder, const std::string& path) {
  ASSIGN_OR_RETURN(Header first, ReadFirstGgufPart(folder, path));
  GgufParts parts;
  ASSIGN_OR_RETURN(parts.paths, Siblings(path, first));
  ASSIGN_OR_RETURN(parts.headers,
                   ReadHeaders(folder, {parts.paths.begin() + 1, parts.paths.end()}, ReadGgufPart));
  parts.headers.insert(parts.headers.begin(), std::move(first));
  if (parts.headers.size() == 1) return parts;

  int64_t tensors = 0;
  for (int64_t i = 0; i < std::ssize(parts.headers); ++i) {
    RETURN_IF_ERROR(CheckPart(parts.headers[i], i, std::ssize(parts.headers)));
    tensors += std::ssize(parts.headers[i].tensors);
  }
  const int64_t expected = SplitKey(parts.headers.front(), "split.tensors.count");
  if (expected != 0 && expected != tensors) {
    return InvalidArgument(
        "{} expects {} tensors, but its parts hold {}; they are from different "
        "models",
        parts.headers.front().file->name(), expected, tensors);
  }
  return parts;
}

}  // namespace plimsoll
