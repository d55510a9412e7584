#ifndef PLIMSOLL_COORDINATOR_API_VECTORS_REPLY_H_
#define PLIMSOLL_COORDINATOR_API_VECTORS_REPLY_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/strings/cord.h"
#include "coordinator/net/endpoint.h"
#include "coordinator/request/engine.h"

namespace plimsoll {

// How one protocol writes the answer to an EmbedRequest.
struct VectorsFormat {
  // The most that `item` gives for each value, and besides.
  int64_t bytes_per_value = 0;
  int64_t other_bytes = 0;
  // One input's part of the reply. It is written as soon as its values come.
  std::function<std::string(int index, const std::vector<float>& values)> item;
  // The reply. `items` are in the order of the inputs.
  std::function<absl::Cord(std::vector<std::string> items, const Usage& usage)> whole;
};

// Claims the reply's memory, starts the request, and replies once every input has its values.
ReplyOr NewVectorsReply(Engine& engine, EmbedRequest request, VectorsFormat format,
                        CallInput& call);

// An error of the engine's about "input" or "input[3]", with that called `name`.
absl::Status NameInputs(const absl::Status& status, std::string_view name);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_VECTORS_REPLY_H_
