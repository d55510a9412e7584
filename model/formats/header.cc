#include "model/formats/header.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <utility>

#include "base/status.h"

namespace plimsoll {
namespace {

constexpr size_t kReaderThreads = 8;

absl::StatusOr<Header> ReadPart(const Folder& folder, const std::string& path,
                                HeaderReader reader) {
  auto file = folder.Open(path);
  if (absl::IsNotFound(file.status())) {
    return WithContext(file.status(), "a part of the model is missing");
  }
  RETURN_IF_ERROR(file.status());
  return reader(*std::move(file));
}

}  // namespace

absl::StatusOr<std::vector<Header>> ReadHeaders(const Folder& folder,
                                                const std::vector<std::string>& paths,
                                                HeaderReader reader) {
  if (paths.size() > kMaxParts) {
    return InvalidArgument("the model in {} claims {} parts; the limit is {}", folder.name(),
                           paths.size(), kMaxParts);
  }
  std::vector<Header> headers(paths.size());
  std::vector<absl::Status> results(paths.size());
  std::atomic<size_t> next = 0;
  std::atomic<int64_t> tensors = 0;
  const auto read_parts = [&] {
    for (size_t i = next++; i < paths.size(); i = next++) {
      absl::StatusOr<Header> header = ReadPart(folder, paths[i], reader);
      results[i] = header.status();
      if (header.ok()) headers[i] = *std::move(header);
      if ((tensors += std::ssize(headers[i].tensors)) > kMaxTensors) {
        results[i] = InvalidArgument("the model in {} has over {} tensors, which is the limit",
                                     folder.name(), kMaxTensors);
      }
      if (!results[i].ok()) next = paths.size();
    }
  };
  {
    std::vector<std::jthread> threads;
    while (threads.size() + 1 < std::min(paths.size(), kReaderThreads)) {
      threads.emplace_back(read_parts);
    }
    read_parts();
  }
  for (const absl::Status& result : results) RETURN_IF_ERROR(result);
  return headers;
}

}  // namespace plimsoll
