// A generation as a run of blocks of reasoning, text and calls, which is how both the Responses API
// and the Messages API have it.
#ifndef PLIMSOLL_COORDINATOR_API_AGENTS_BLOCK_REPLY_H_
#define PLIMSOLL_COORDINATOR_API_AGENTS_BLOCK_REPLY_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/net/endpoint.h"
#include "coordinator/request/engine.h"

namespace plimsoll {

struct ReplyBlock {
  enum Kind { kReasoning, kText, kCall };

  Kind kind = kText;
  std::string text;  // Of a call, its arguments.
  std::string call_id;
  std::string name;
  bool is_whole = false;  // It has ended, and was neither cut off nor broken.
};

// All that a reply has so far.
struct BlockOutput {
  std::vector<ReplyBlock> blocks;
  Usage usage;
  int reasoning_tokens = 0;  // Up to the last that gave reasoning.
  std::optional<FinishReason> finish;
  std::string stop_string;
};

// One API's way to write one reply. Use Whole or the others, not both.
class BlockWriter {
 public:
  virtual ~BlockWriter() = default;

  // The memory that it holds or sends from the start.
  virtual int64_t held_bytes() const { return 0; }
  virtual std::string Whole(const BlockOutput& output) = 0;

  // Each returns server-sent events. The block that they mean is the last of `output`.
  virtual std::string Begin(const BlockOutput& output) = 0;
  virtual std::string OpenBlock(const BlockOutput& output) = 0;
  virtual std::string AddToBlock(const BlockOutput& output, std::string_view piece) = 0;
  virtual std::string CloseBlock(const BlockOutput& output) = 0;
  virtual std::string End(const BlockOutput& output) = 0;
  virtual std::string Fail(const BlockOutput& output, const absl::Status& error) = 0;
};

struct BlockOptions {
  bool stream = false;
  bool parallel_tool_calls = true;
  bool shows_reasoning = true;
};

// `generation` has one choice.
ReplyOr NewBlockReply(std::unique_ptr<Generation> generation, std::unique_ptr<BlockWriter> writer,
                      const BlockOptions& options, CallInput& call);

// A server-sent event, whose name is also its JSON's "type". `object` is the rest of that JSON.
std::string NamedEvent(std::string_view name, std::string_view object);

// The JSON `object` with one more member, whose value is JSON already.
std::string WithRawMember(std::string object, std::string_view key, std::string_view value);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_AGENTS_BLOCK_REPLY_H_
