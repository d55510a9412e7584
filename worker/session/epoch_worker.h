#ifndef PLIMSOLL_WORKER_SESSION_EPOCH_WORKER_H_
#define PLIMSOLL_WORKER_SESSION_EPOCH_WORKER_H_

#include <functional>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "worker/compute/drafter_runner.h"
#include "worker/compute/shard_runner.h"
#include "worker/delivery/model_supply.h"
#include "worker/links/links.h"
#include "worker/links/rendezvous.h"
#include "worker/session/device_state.h"
#include "worker/session/message_checker.h"

namespace plimsoll {
namespace v1 {
class CoordinatorMessage;
class Load;
class Probe;
class ShardSpec;
class WorkerMessage;
}  // namespace v1

// What a device does and holds during one epoch. Destroying it frees the links, and the shard
// unless that is whole.
class EpochWorker {
 public:
  // Stamps the message with the epoch and sends it.
  using Reply = std::function<void(v1::WorkerMessage&)>;

  EpochWorker(DeviceState& device, const ModelSupply& supply,
              std::shared_ptr<Rendezvous> rendezvous, std::shared_ptr<MaskInbox> masks, Reply reply,
              NextStepTokens next_step_tokens);
  ~EpochWorker();

  // Carries out a message of its epoch and replies. After a failure, which it reports, it
  // ignores the rest of the epoch.
  void Handle(const v1::CoordinatorMessage& message);

 private:
  absl::Status CarryOut(const v1::CoordinatorMessage& message);
  absl::Status Survey();
  absl::Status Connect(const v1::Connect& request);
  absl::Status Load(const v1::Load& request);
  absl::Status Prefetch(const v1::Load& request);
  absl::StatusOr<Model> Fetch(const v1::Load& request);
  absl::Status ReadShard(const v1::Load& request);
  absl::Status KeepShard(const v1::Load& request);
  absl::Status ProveKernels(const ModelSpec& model, const v1::Load& request);
  absl::Status StartRunner(const v1::Load& request);
  absl::Status AwaitStage(const v1::ShardSpec& shard, const char* milestone);
  void FreeShard();
  absl::Status Step(const v1::Step& step);
  absl::Status Probe(const v1::Probe& request);
  void Watch(const char* task, absl::Duration limit);
  bool ReportProgress(bool downloading, int64_t done_bytes, int64_t total_bytes);

  DeviceState& device_;
  Profiler& backend_;
  const ModelSupply& supply_;
  const std::shared_ptr<Rendezvous> rendezvous_;
  const std::shared_ptr<MaskInbox> masks_;
  const Reply reply_;
  const NextStepTokens next_step_tokens_;
  MessageChecker checker_;
  bool failed_ = false;
  absl::Duration step_timeout_;
  absl::Time last_progress_ = absl::InfinitePast();
  // While it is open, the host's other devices do not evict it from the cache.
  std::optional<absl::StatusOr<Model>> prefetched_;
  Links links_;
  std::unique_ptr<ShardRunner> runner_;     // Uses the links and the shard, so it goes first.
  std::unique_ptr<DrafterRunner> drafter_;  // Null unless the shard has one.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_SESSION_EPOCH_WORKER_H_
