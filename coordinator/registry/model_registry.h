// The models that a server has: their text, their engines and their names, and the loads and
// unloads that change them. Where they run is the Coordinator's business. Safe to use from any
// thread.
#ifndef PLIMSOLL_COORDINATOR_REGISTRY_MODEL_REGISTRY_H_
#define PLIMSOLL_COORDINATOR_REGISTRY_MODEL_REGISTRY_H_

#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/core/coordinator.h"
#include "coordinator/monitor/metrics.h"
#include "coordinator/registry/saved_models.h"
#include "coordinator/request/engine_directory.h"

namespace plimsoll {

class ModelDelivery;

inline constexpr int kMaxModels = 256;

struct OpenedModel {
  Model model;  // Its spec's name is the one that requests use.
  TextModel text;
  CoordinatorOptions options;
  std::optional<ConfiguredModel> configured;  // Absent if `plimsoll load` added it.
};

// Reads a model's headers and text. It may take long.
using ModelOpener = std::function<absl::StatusOr<OpenedModel>(const v1::LoadModelRequest&)>;

// InvalidArgument unless requests, logs and metrics can carry it.
absl::Status CheckModelName(std::string_view name);

class ModelRegistry final : public EngineDirectory {
 public:
  // The end of a load or an unload. Its value is a warning, or empty.
  using Change = std::shared_future<absl::StatusOr<std::string>>;

  // The references must outlive it. Plans leave `request_memory` for the coordinator's requests.
  ModelRegistry(Coordinator& coordinator, Metrics& metrics, MemoryBudget& budget,
                int64_t request_memory, ModelOpener open, SavedModels saved);
  ~ModelRegistry() override;

  // Call once, before anything else.
  absl::Status Start(std::vector<OpenedModel> models);
  // `wake` is called, from any thread, when the change has ended. It goes on if nobody waits. Load
  // gives the request the model's own name if it has none.
  absl::StatusOr<Change> Load(v1::LoadModelRequest& request, std::function<void()> wake);
  absl::StatusOr<Change> Unload(const std::string& name, std::function<void()> wake);
  // Ends the changes that can. Call it often, once the server has its port. It may wait for the
  // disk.
  void Poll();
  // Whether every replica has served, of the models that are not optional and still wanted.
  bool is_deployed() const;

  absl::StatusOr<std::shared_ptr<Engine>> Find(std::string_view name) override;
  bool has_several() const override;
  std::vector<std::shared_ptr<Engine>> All() override;
  void NoteUnreadable(const std::string& id, const absl::Status& why) override;
  absl::Status Readiness() const override { return coordinator_.Readiness(); }

  // These two choose as Find does.
  absl::StatusOr<std::shared_ptr<const Model>> ModelNamed(std::string_view name) const;
  absl::StatusOr<v1::ModelStatus> Describe(std::string_view name) const;
  // Null if there is none. 0 means the first model.
  std::shared_ptr<ModelDelivery> DeliveryOf(uint64_t content_id) const;

 private:
  struct Entry;
  using Lock = std::unique_lock<std::mutex>;

  // These need the lock.
  absl::Status CheckRoomFor(const std::string& name) const;
  absl::StatusOr<std::shared_ptr<Entry>> Choose(std::string_view name) const;
  std::string NameList() const;

  absl::Status CheckCouldFit(const OpenedModel& opened) const;
  void ForgetUnopened(const std::string& name);
  std::string Save();  // This needs `changing_`, and returns a warning or nothing.
  std::vector<std::shared_ptr<Entry>> Deploy(std::vector<OpenedModel> models);
  std::vector<std::shared_ptr<Entry>> entries() const;
  void FinishLoad(Entry& entry, const absl::Status& outcome);

  Coordinator& coordinator_;
  Metrics& metrics_;
  MemoryBudget& budget_;
  const int64_t request_memory_;
  const ModelOpener open_;

  // Held through each change, while the disk may be waited for. Taken before `mutex_`, which every
  // request takes, and before the coordinator's lock.
  std::mutex changing_;
  SavedModels saved_;
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Entry>> entries_;  // In the order of their arrival.
  // Recorded models that could not be opened at this start. No other answers in their place.
  std::set<std::string, std::less<>> unopened_;
  std::shared_ptr<RequestMetrics> strays_;  // Of requests for no model; null until one comes.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_REGISTRY_MODEL_REGISTRY_H_
