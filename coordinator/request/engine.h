// The one interface under the gRPC and HTTP front ends.
#ifndef PLIMSOLL_COORDINATOR_REQUEST_ENGINE_H_
#define PLIMSOLL_COORDINATOR_REQUEST_ENGINE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/request/request.h"
#include "text/text_model.h"

namespace plimsoll {

// A request in progress, read from one thread. Destroying it cancels the request and frees its
// pages. While nobody reads, a bounded number of tokens is buffered and then it is paused.
class Generation {
 public:
  virtual ~Generation() = default;

  // Nothing if `wait` passes first. A reader that must not wait gives the request an on_progress.
  // An error is final; Unavailable is worth a retry.
  virtual absl::StatusOr<std::optional<Event>> Next(absl::Duration wait) = 0;
  // Whether Next has given every choice's finish.
  virtual bool done() const = 0;
  virtual Usage usage() const = 0;
  // The memory that it holds now beyond its first claim: its output, and tokens not yet read.
  virtual int64_t backlog_bytes() const = 0;
};

struct ModelInfo {
  std::string name;
  std::string family;
  std::string quantisation;
  int64_t parameters = 0;
  int vocab = 0;
  int trained_context = 0;
  int context = 0;  // As served; 0 before the first plan.
  int embedding_size = 0;
};

// Safe to use from any thread.
class Engine {
 public:
  virtual ~Engine() = default;

  // Checks and queues the request. Fails with InvalidArgument (see FieldOf), ResourceExhausted when
  // the queue or the memory budget is full, OutOfRange if the budget can never hold it, or
  // Unavailable before the model has loaded and while shutting down.
  virtual absl::StatusOr<std::unique_ptr<Generation>> Generate(const Request& request) = 0;
  // The same for embeddings and scores. Each input gets one event, and they come in any order.
  virtual absl::StatusOr<std::unique_ptr<Generation>> Embed(const EmbedRequest& request) = 0;
  // The prompt that Generate would give the model. It may be longer than the context.
  virtual absl::StatusOr<std::vector<int32_t>> Tokenize(const Request& request) const = 0;
  // Counts and logs a request that a front end could not parse, and that so never reached Generate.
  virtual void NoteUnreadable(const std::string& /*id*/, const absl::Status& /*why*/) {}
  // OK only while a model is being served; otherwise Unavailable, saying why.
  virtual absl::Status Readiness() const = 0;
  virtual ModelInfo model_info() const = 0;
  virtual const TextModel& text() const = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_REQUEST_ENGINE_H_
