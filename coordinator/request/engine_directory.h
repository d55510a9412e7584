#ifndef PLIMSOLL_COORDINATOR_REQUEST_ENGINE_DIRECTORY_H_
#define PLIMSOLL_COORDINATOR_REQUEST_ENGINE_DIRECTORY_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/request/engine.h"

namespace plimsoll {

// The engines of a server's models, by name. Safe to use from any thread. An engine must outlive
// its generations, so whoever has one of those keeps the pointer.
class EngineDirectory {
 public:
  virtual ~EngineDirectory() = default;

  // An empty name means the first model. With one model so does any other; with several, an unknown
  // one is NotFound. It never opens a model.
  virtual absl::StatusOr<std::shared_ptr<Engine>> Find(std::string_view name) = 0;
  // If not, a request's name for its model need not be read.
  virtual bool has_several() const = 0;
  virtual std::vector<std::shared_ptr<Engine>> All() = 0;
  // As in Engine, for a request whose model is not known.
  virtual void NoteUnreadable(const std::string& id, const absl::Status& why) = 0;
  // OK while any model takes requests, or there is none.
  virtual absl::Status Readiness() const = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_REQUEST_ENGINE_DIRECTORY_H_
