#include "worker/compute/first_run_check.h"

#include <link.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <optional>
#include <set>
#include <vector>

#include "absl/strings/match.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/status.h"
#include "base/version.h"
#include "kernels/check/kernel_check.h"
#include "kernels/check/repack_check.h"
#include "kernels/cuda/footprint.h"
#include "shard/layout.h"
#include "worker/compute/drafter_runner.h"
#include "worker/compute/operators.h"
#include "worker/process/hang_timer.h"
#include "worker/process/watchdog.h"

namespace plimsoll {
namespace {

constexpr char kReportIt[] = "please send what 'plimsoll doctor --report FILE' writes";
constexpr absl::Duration kLongestCase = absl::Seconds(15);  // One takes milliseconds.

KernelUse KernelUseOf(const ModelSpec& model, const Shard& shard, const Limits& limits) {
  const auto is_scaled = [](const LayerSpec& layer) { return layer.output_scale.has_value(); };
  KernelUse use{
      .has_gates = std::ranges::any_of(model.layers, is_scaled),
      .has_soft_cap = model.logit_cap > 0,
      .has_conversions = shard.width > 1 || shard.layers.size() < std::ssize(model.layers),
      .step_tokens = limits.step_tokens};
  ForEachBlock(model, shard, [&](const BlockSpec& block, const BlockSlice& slice) {
    AddKernelUse(block, slice, model, limits, use);
  });
  const ShardLayout layout = LayOutShard(model, shard, limits);
  if (layout.offload) {
    for (ExpertsKind kind : std::set(use.experts)) {
      kind.are_dealt = kind.in_halves = true;
      use.experts.insert(kind);
    }
  }
  if (layout.drafter) AddKernelUse(*model.drafter, limits, use);
  std::vector<WeightSlice> weights = layout.weights;
  if (layout.offload) std::ranges::copy(layout.offload->weights, std::back_inserter(weights));
  for (const WeightSlice& weight : weights) {
    const Tensor& tensor = *weight.tensor;
    if (weight.form == WeightForm::kTable) use.embeddings.insert(tensor.type);
    if (weight.form != WeightForm::kMatrix || tensor.stack > 1) continue;
    use.products.insert(tensor.type);
    if (tensor.columns > cuda::kSlabSide) use.wide_products.insert(tensor.type);
  }
  if (shard.layers.begin == 0) use.embeddings.insert(model.embedding.type);
  if (shard.layers.end == std::ssize(model.layers))
    use.heads.insert(model.head_or_embedding().type);
  return use;
}

// It takes a millisecond for each type, and so is not remembered.
absl::Status ProveRepacking(const ShardLayout& layout, Backend& backend) {
  if (!layout.offload) return absl::OkStatus();
  std::set<TensorType> checked;
  for (const WeightSlice& weight : layout.offload->weights) {
    if (!weight.is_packed() || !checked.insert(weight.tensor->type).second) continue;
    const absl::Status status = CheckRepacking(backend, weight.tensor->type);
    if (status.ok()) continue;
    if (!absl::IsDataLoss(status)) return status;
    return FailedPrecondition("this {} cannot be trusted with --spill: {}; {}", backend.info().name,
                              Message(status), kReportIt);
  }
  return absl::OkStatus();
}

// Changes when the CUDA module is built again, or cuBLAS is replaced.
size_t StampOfLoadedKernels() {
  std::string stamps;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t /*size*/, void* out) {
        const char* path = library->dlpi_name;
        if (!absl::StrContains(path, "libplimsoll_cuda") && !absl::StrContains(path, "libcublas")) {
          return 0;
        }
        std::error_code error;
        *static_cast<std::string*>(out) +=
            fmt::format("{} {} ", std::filesystem::file_size(path, error),
                        std::filesystem::last_write_time(path, error).time_since_epoch().count());
        return 0;
      },
      &stamps);
  return std::hash<std::string>()(stamps);
}

// A text file that is only added to. A line is "off PATHS REASON" or "right PATHS CASE", where
// PATHS is a PathSet's bits: those that the reason turned off, or all that were off when the case
// passed.
class Verdicts {
 public:
  Verdicts(const std::string& cache_dir, const DeviceInfo& card) {
    path_ = std::filesystem::path(cache_dir) / "kernel-checks" / (StampOfCard(card) + ".txt");
    std::ifstream file(path_);
    std::string verdict, text;
    for (PathSet paths; std::getline(file >> verdict >> paths >> std::ws, text);) {
      if (verdict == "off") turned_off_.push_back({paths, text});
      if (verdict == "right") right_.emplace(paths.to_ulong(), text);
    }
  }

  const std::filesystem::path& path() const { return path_; }
  const std::vector<TurnedOff>& turned_off() const { return turned_off_; }

  bool IsRight(const KernelCase& test, const PathSet& off) const {
    return right_.contains({off.to_ulong(), test.name});
  }

  // False if it could not be written.
  bool Add(const KernelCheck& check, const PathSet& off) const {
    std::string lines;
    for (const auto& [paths, reason] : check.turned_off) {
      lines += fmt::format("off {} {}\n", paths.to_string(), Printable(reason));
    }
    for (const CaseOutcome& outcome : check.cases) {
      // Where a fault cut the check short, they passed with other paths than are now off.
      if (check.status.ok()) lines += fmt::format("right {} {}\n", off.to_string(), outcome.name);
    }
    std::error_code error;
    std::filesystem::create_directories(path_.parent_path(), error);
    return static_cast<bool>(std::ofstream(path_, std::ios::app) << lines << std::flush);
  }

 private:
  std::filesystem::path path_;
  std::vector<TurnedOff> turned_off_;
  std::set<std::pair<uint64_t, std::string>> right_;
};

void WarnOfPaths(const TurnedOff& off, const DeviceInfo& card, const Verdicts& verdicts) {
  LogWarning("on this {}, {}, so it runs more slowly, without {}; {}. Delete {} to check again",
             card.name, off.reason, NamesOf(off.paths), kReportIt, verdicts.path().string());
}

}  // namespace

std::string StampOfCard(const DeviceInfo& card) {
  return fmt::format("{}-driver-{}-{}{}-{}-{:x}", card.uuid, card.driver_release,
                     card.driver_cuda_version, card.overlaps_kernels ? "-overlap" : "", Version(),
                     StampOfLoadedKernels());
}

absl::Status ProveKernels(const ModelSpec& model, const Shard& shard, const Limits& limits,
                          Backend& backend, const std::string& cache_dir,
                          std::string_view variant) {
  PathSwitches* paths = backend.paths();
  if (paths == nullptr) return absl::OkStatus();
  RETURN_IF_ERROR(ValidateShard(model, shard, limits));
  const DeviceInfo& card = backend.info();
  const Verdicts verdicts(cache_dir, card);
  for (const TurnedOff& off : verdicts.turned_off()) {
    if ((off.paths & ~paths->off).any()) WarnOfPaths(off, card, verdicts);
    paths->off |= off.paths;
  }
  RETURN_IF_ERROR(ProveRepacking(LayOutShard(model, shard, limits), backend));
  std::vector<KernelCase> cases = CasesFor(KernelUseOf(model, shard, limits));
  for (KernelCase& test : cases) test.name += variant;
  if (std::ranges::all_of(cases,
                          [&](const auto& test) { return verdicts.IsRight(test, paths->off); })) {
    return absl::OkStatus();
  }

  const absl::Time start = MonotonicNow();
  const KernelCheck check = CheckKernels(backend, cases, [&](const TurnedOff& if_stuck) {
    return std::make_shared<HangTimer>(kLongestCase, [&, if_stuck] {
      if (if_stuck.paths.any()) verdicts.Add({.turned_off = {if_stuck}}, {});
      ExitForRestart(if_stuck.reason);
    });
  });
  const bool is_remembered = verdicts.Add(check, paths->off);
  for (const TurnedOff& off : check.turned_off) WarnOfPaths(off, card, verdicts);
  if (!check.recording.ok()) {
    LogWarning("decoding will be slower, without graphs: {}", Message(check.recording));
  }
  if (check.status.ok()) {
    LogInfo("checked its kernels against the CPU's in {} cases, in {:.1f} s", cases.size(),
            absl::ToDoubleSeconds(MonotonicNow() - start));
    return absl::OkStatus();
  }
  const bool is_fault = absl::IsUnavailable(check.status);
  if (!is_fault && !absl::IsDataLoss(check.status)) return check.status;
  if (is_fault && !check.turned_off.empty() && is_remembered) {
    ExitForRestart("a kernel failed its check");
  }
  return FailedPrecondition("this {} cannot be trusted: {}; leave it out with --devices, and {}",
                            card.name, Message(check.status), kReportIt);
}

}  // namespace plimsoll
