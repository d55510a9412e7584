#include "coordinator/registry/model_registry.h"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <set>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "coordinator/core/router.h"
#include "coordinator/monitor/observed_engine.h"
#include "coordinator/services/delivery_service.h"
#include "planner/replicas.h"
#include "proto/delivery.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

constexpr size_t kMaxModelNameBytes = 256;

struct PendingChange {
  void End(absl::StatusOr<std::string> outcome) {
    promise.set_value(std::move(outcome));
    wake();
  }

  std::function<void()> wake;
  std::promise<absl::StatusOr<std::string>> promise;
};

}  // namespace

struct ModelRegistry::Entry {
  const std::string& name() const { return opened->model.spec.name; }

  std::shared_ptr<const OpenedModel> opened;  // Plans and masks in the making have a share.
  uint64_t content_id = 0;
  std::shared_ptr<ModelDelivery> delivery;
  std::shared_ptr<ModelHandle> handle;
  std::shared_ptr<RequestMetrics> metrics;
  std::unique_ptr<Engine> engine;  // After all that it refers to.

  // It has been loaded and not unloaded, and so counts towards "several models".
  std::atomic<bool> is_established = false;
  // Under `changing_`.
  v1::LoadModelRequest request;
  std::optional<PendingChange> load;
  std::optional<PendingChange> unload;
  absl::StatusOr<std::string> unload_outcome = "";
};

absl::Status CheckModelName(std::string_view name) {
  if (!name.empty() && name.size() <= kMaxModelNameBytes && CheckUtf8(name).ok() &&
      Printable(name) == name) {
    return absl::OkStatus();
  }
  return InvalidArgument("a model's name must be 1 to {} bytes of printable UTF-8",
                         kMaxModelNameBytes);
}

ModelRegistry::ModelRegistry(Coordinator& coordinator, Metrics& metrics, MemoryBudget& budget,
                             int64_t request_memory, ModelOpener open, SavedModels saved)
    : coordinator_(coordinator),
      metrics_(metrics),
      budget_(budget),
      request_memory_(request_memory),
      open_(std::move(open)),
      saved_(std::move(saved)) {}

ModelRegistry::~ModelRegistry() = default;

absl::Status ModelRegistry::Start(std::vector<OpenedModel> models) {
  if (std::ssize(models) > kMaxModels) {
    return InvalidArgument("{} models are over the limit of {}", models.size(), kMaxModels);
  }
  std::set<std::string> names;
  for (const OpenedModel& opened : models) {
    if (names.insert(opened.model.spec.name).second) continue;
    return InvalidArgument("two models are called '{}'; give each a name of its own",
                           opened.model.spec.name);
  }
  for (const v1::LoadModelRequest& request : saved_.loaded) {
    if (!names.contains(request.name())) unopened_.insert(request.name());
  }
  for (const auto& entry : Deploy(std::move(models))) entry->is_established = true;
  return absl::OkStatus();
}

std::vector<std::shared_ptr<ModelRegistry::Entry>> ModelRegistry::Deploy(
    std::vector<OpenedModel> models) {
  std::vector<std::shared_ptr<Entry>> added;
  std::vector<ModelToDeploy> orders;
  for (OpenedModel& opened : models) {
    opened.options.plan.coordinator_bytes += request_memory_;
    Entry& entry = *added.emplace_back(std::make_shared<Entry>());
    entry.opened = std::make_shared<const OpenedModel>(std::move(opened));
    entry.content_id = ContentIdOf(entry.opened->model);
    entry.delivery = NewModelDelivery(entry.opened->model);
    entry.metrics = metrics_.ForModel(entry.name());
    orders.push_back({{entry.opened, &entry.opened->model}, entry.opened->options});
  }
  // A worker may ask for the weights as soon as the coordinator knows of them.
  const Lock lock(mutex_);
  const std::vector<std::shared_ptr<ModelHandle>> handles = coordinator_.AddModels(orders);
  for (size_t i = 0; i < added.size(); ++i) {
    Entry& entry = *entries_.emplace_back(added[i]);
    entry.handle = handles[i];
    entry.engine =
        Observed(NewRouter(entry.opened->model.spec, entry.opened->text, *entry.handle, budget_),
                 *entry.metrics);
  }
  return added;
}

absl::Status ModelRegistry::CheckRoomFor(const std::string& name) const {
  if (std::ranges::count(entries_, name, &Entry::name) > 0) {
    return absl::AlreadyExistsError(fmt::format(
        "there is a model called '{}' already; unload it, or give this one another --name", name));
  }
  if (std::ssize(entries_) < kMaxModels) return absl::OkStatus();
  return FailedPrecondition("there are {} models, which is the limit; unload one", kMaxModels);
}

// Nothing else would tell of an on-demand model that is too large, before a request names it.
absl::Status ModelRegistry::CheckCouldFit(const OpenedModel& opened) const {
  const Cluster cluster = coordinator_.cluster();
  if (cluster.devices.empty()) return absl::OkStatus();
  PlanOptions options = opened.options.plan;
  options.coordinator_bytes += request_memory_;
  ASSIGN_OR_RETURN(const ReplicaSet set, PlanReplicas(opened.model.spec, cluster, options));
  if (set.fits()) return absl::OkStatus();
  return ResourceExhausted("{} would not fit even with the devices to itself: {}",
                           opened.model.spec.name, set.replicas.front().plan.problem);
}

void ModelRegistry::ForgetUnopened(const std::string& name) {
  const Lock lock(mutex_);
  unopened_.erase(name);
}

absl::StatusOr<ModelRegistry::Change> ModelRegistry::Load(v1::LoadModelRequest& request,
                                                          std::function<void()> wake) {
  const auto check = [&] {
    const Lock lock(mutex_);
    return CheckRoomFor(request.name());
  };
  RETURN_IF_ERROR(check());
  std::vector<OpenedModel> one;
  ASSIGN_OR_RETURN(OpenedModel opened, open_(request));
  if (opened.options.idle_timeout) RETURN_IF_ERROR(CheckCouldFit(opened));
  request.set_name(one.emplace_back(std::move(opened)).model.spec.name);
  const Lock changing(changing_);
  RETURN_IF_ERROR(check());
  LogInfo("loading {} from {}", request.name(), request.source());
  Entry& entry = *Deploy(std::move(one)).front();
  entry.request = request;
  return entry.load.emplace(PendingChange{std::move(wake)}).promise.get_future().share();
}

absl::StatusOr<ModelRegistry::Change> ModelRegistry::Unload(const std::string& name,
                                                            std::function<void()> wake) {
  const Lock changing(changing_);
  const std::vector<std::shared_ptr<Entry>> all = entries();
  const auto found = std::ranges::find(all, name, &Entry::name);
  if (found == all.end()) {
    if (!saved_.ForgetLoaded(name)) {
      const Lock lock(mutex_);
      return NotFound("there is no model '{}'; {}", Printable(name.substr(0, kMaxModelNameBytes)),
                      NameList());
    }
    ForgetUnopened(name);
    std::promise<absl::StatusOr<std::string>> done;  // It could not be opened at this start.
    done.set_value(Save());
    return done.get_future().share();
  }
  Entry& entry = **found;
  if (entry.unload) return FailedPrecondition("{} is being unloaded already", name);
  if (entry.opened->configured) saved_.unloaded.push_back(*entry.opened->configured);
  if (saved_.ForgetLoaded(name) || entry.opened->configured) entry.unload_outcome = Save();
  entry.is_established = false;
  ForgetUnopened(name);
  entry.handle->Unload();
  return entry.unload.emplace(PendingChange{std::move(wake)}).promise.get_future().share();
}

void ModelRegistry::Poll() {
  const Lock changing(changing_, std::try_to_lock);
  if (!changing) return;
  if (std::exchange(saved_.is_out_of_date, false)) Save();
  bool has_removed = false;
  for (const std::shared_ptr<Entry>& entry : entries()) {
    if (entry->unload && entry->handle->is_gone()) {
      {
        const Lock lock(mutex_);
        std::erase(entries_, entry);
      }
      if (entry->load) entry->load->End(absl::AbortedError("it was unloaded before it served"));
      entry->unload->End(entry->unload_outcome);
      has_removed = true;
    } else if (entry->load && !entry->unload) {
      if (const std::optional<absl::Status> outcome = entry->handle->outcome())
        FinishLoad(*entry, *outcome);
    }
  }
  if (has_removed) malloc_trim(0);  // A tokenizer is many small pieces.
}

// A failure is reported only when its name and its memory are free for another try.
void ModelRegistry::FinishLoad(Entry& entry, const absl::Status& outcome) {
  PendingChange load = *std::exchange(entry.load, std::nullopt);
  if (!outcome.ok()) {
    entry.handle->Unload();
    entry.unload_outcome = outcome;
    entry.unload = std::move(load);
    return;
  }
  entry.is_established = true;
  ForgetUnopened(entry.name());
  saved_.ForgetLoaded(entry.name());
  saved_.loaded.push_back(entry.request);
  load.End(Save());
}

std::string ModelRegistry::Save() {
  const absl::Status written = saved_.Write();
  if (written.ok()) return "";
  std::string warning =
      fmt::format("this will not survive a restart: {}; give 'plimsoll serve' another --state-file",
                  Message(written));
  LogWarning("{}", warning);
  return warning;
}

bool ModelRegistry::is_deployed() const {
  return std::ranges::all_of(entries(), [](const auto& entry) {
    if (entry->opened->options.is_optional || !entry->is_established) return true;
    const std::optional<absl::Status> outcome = entry->handle->outcome();
    return outcome && outcome->ok();
  });
}

std::vector<std::shared_ptr<ModelRegistry::Entry>> ModelRegistry::entries() const {
  const Lock lock(mutex_);
  return entries_;
}

absl::StatusOr<std::shared_ptr<ModelRegistry::Entry>> ModelRegistry::Choose(
    std::string_view name) const {
  const auto named = std::ranges::find(entries_, name, &Entry::name);
  if (named != entries_.end()) return *named;
  if (unopened_.contains(name)) {
    return Unavailable(
        "{} could not be opened when the server started; see its log, and load the model again",
        name);
  }
  const auto is_established = [](const auto& entry) { return entry->is_established.load(); };
  const auto first = std::ranges::find_if(entries_, is_established);
  const bool is_alone = std::ranges::count_if(entries_, is_established) == 1 && unopened_.empty();
  if (first != entries_.end() && (name.empty() || is_alone)) return *first;
  // It says whether it is coming or going.
  if (entries_.size() == 1 && unopened_.empty()) return entries_.front();
  return NotFound("there is no model '{}'; {}", Printable(name.substr(0, kMaxModelNameBytes)),
                  NameList());
}

std::string ModelRegistry::NameList() const {
  std::string list;
  for (const auto& entry : entries_) {
    list += fmt::format("{}'{}'", list.empty() ? "this server has " : ", ", entry->name());
  }
  return list.empty() ? "this server has none, and 'plimsoll load' adds one" : list;
}

absl::StatusOr<std::shared_ptr<Engine>> ModelRegistry::Find(std::string_view name) {
  const Lock lock(mutex_);
  ASSIGN_OR_RETURN(const std::shared_ptr<Entry> entry, Choose(name));
  return std::shared_ptr<Engine>(entry, entry->engine.get());
}

bool ModelRegistry::has_several() const {
  const Lock lock(mutex_);
  return entries_.size() != 1 || !unopened_.empty();
}

std::vector<std::shared_ptr<Engine>> ModelRegistry::All() {
  std::vector<std::shared_ptr<Engine>> engines;
  for (const auto& entry : entries()) {
    if (entry->is_established) engines.emplace_back(entry, entry->engine.get());
  }
  return engines;
}

void ModelRegistry::NoteUnreadable(const std::string& id, const absl::Status& why) {
  Lock lock(mutex_);
  if (entries_.size() != 1 && !strays_) strays_ = metrics_.ForModel("");
  const std::shared_ptr<RequestMetrics> metrics =
      entries_.size() == 1 ? entries_[0]->metrics : strays_;
  lock.unlock();
  ReportUnreadable(id, why, *metrics);
}

absl::StatusOr<std::shared_ptr<const Model>> ModelRegistry::ModelNamed(
    std::string_view name) const {
  const Lock lock(mutex_);
  ASSIGN_OR_RETURN(const std::shared_ptr<Entry> entry, Choose(name));
  return std::shared_ptr<const Model>(entry->opened, &entry->opened->model);
}

absl::StatusOr<v1::ModelStatus> ModelRegistry::Describe(std::string_view name) const {
  const Lock lock(mutex_);
  ASSIGN_OR_RETURN(const std::shared_ptr<Entry> entry, Choose(name));
  return entry->handle->Describe();
}

std::shared_ptr<ModelDelivery> ModelRegistry::DeliveryOf(uint64_t content_id) const {
  const Lock lock(mutex_);
  for (const auto& entry : entries_) {
    if (content_id == 0 || entry->content_id == content_id) return entry->delivery;
  }
  return nullptr;
}

}  // namespace plimsoll
