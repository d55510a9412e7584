#include "kernels/check/kernel_check.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/clock.h"
#include "base/status.h"
#include "kernels/cpu/cpu_backend.h"

namespace plimsoll {
namespace {

using enum KernelPath;

constexpr double kNoResult = std::numeric_limits<double>::infinity();

struct Mode {
  const char* wording;
  bool overlaps;
  bool is_replayed;
};

// Each adds one thing to the last, which is then to blame for a difference.
constexpr Mode kModes[] = {
    {"", false, false}, {" with overlapped launches", true, false}, {" in a graph", true, true}};

// The largest distance between two rows, as a share of the expected row's length.
double WorstRow(const std::vector<float>& actual, const std::vector<float>& expected, int width) {
  double worst = 0;
  for (size_t first = 0; first < expected.size(); first += width) {
    double difference = 0, length = std::numeric_limits<float>::min();
    for (size_t i = first; i < first + width; ++i) {
      difference += std::pow(double{actual[i]} - expected[i], 2);
      length += std::pow(expected[i], 2);
    }
    if (!std::isfinite(difference)) return kNoResult;
    worst = std::max(worst, std::sqrt(difference / length));
  }
  return worst;
}

// Where nothing more can be tried in this process, the most elaborate suspect takes the blame.
PathSet PrimeSuspect(const PathSet& suspects) {
  for (int path = 0; path < kKernelPaths; ++path) {
    if (suspects[path]) return PathSet().set(path);
  }
  return {};
}

class Checker {
 public:
  Checker(Fixture& card, Fixture& cpu, const WaitGuard& guard, KernelCheck& check)
      : card_(card),
        cpu_(cpu),
        guard_(guard),
        paths_(*card.backend().paths()),
        thresholds_(*card.backend().thresholds()),
        own_thresholds_(thresholds_),
        check_(check),
        off_(paths_.off) {}
  Checker(const Checker&) = delete;
  Checker& operator=(const Checker&) = delete;
  ~Checker() {
    paths_ = {.off = off_};
    thresholds_ = own_thresholds_;
  }

  absl::Status Run(std::span<const KernelCase> cases) {
    for (size_t i = 0; i < cases.size();) {
      const size_t before = check_.turned_off.size();
      RETURN_IF_ERROR(Prove(cases[i++]));
      if (check_.turned_off.size() == before) continue;
      // The cases that have passed may now take other paths.
      check_.cases.clear();
      i = 0;
    }
    return absl::OkStatus();
  }

 private:
  struct Attempt {
    double error = 0;
    const Mode* failed_in = nullptr;  // Null if every mode was right.
    PathSet suspects;
  };

  absl::Status Prove(const KernelCase& test) {
    const absl::Time start = MonotonicNow();
    cpu_.Reset();
    const Trial reference = test.prepare(cpu_);
    reference.run();
    ASSIGN_OR_RETURN(expected_, reference.read());
    ASSIGN_OR_RETURN(const Attempt attempt, Try(test, {}));
    check_.cases.push_back({test.name, attempt.error, test.tolerance, MonotonicNow() - start});
    if (attempt.failed_in == nullptr) return absl::OkStatus();

    const std::string reason = fmt::format(
        "the {} {}{}", test.name,
        attempt.error == kNoResult
            ? "gave no finite result"
            : fmt::format("differed from the CPU's by {:.2g}%, where {:.2g}% is allowed",
                          100 * attempt.error, 100 * test.tolerance),
        attempt.failed_in->wording);
    ASSIGN_OR_RETURN(const PathSet cure, FindCure(test, attempt.suspects));
    if (cure.none()) return absl::DataLossError(reason + ", and no simpler kernel does better");
    TurnOff(cure, reason);
    return absl::OkStatus();
  }

  // The fewest paths without which the case is right, or none. The search is breadth first.
  absl::StatusOr<PathSet> FindCure(const KernelCase& test, const PathSet& suspects) {
    std::vector<PathSet> queue;
    const auto extend = [&](const PathSet without, const PathSet& further) {
      for (int path = 0; path < kKernelPaths; ++path) {
        const PathSet next = PathSet(without).set(path);
        if (further[path] && std::ranges::count(queue, next) == 0) queue.push_back(next);
      }
    };
    extend({}, suspects);
    for (size_t i = 0; i < queue.size(); ++i) {
      ASSIGN_OR_RETURN(const Attempt attempt, Try(test, queue[i]));
      if (attempt.failed_in == nullptr) return queue[i];
      extend(queue[i], attempt.suspects);
    }
    return PathSet();
  }

  absl::StatusOr<Attempt> Try(const KernelCase& test, const PathSet& without) {
    Attempt attempt;
    for (const Mode& mode : kModes) {
      paths_ = {.off = off_ | without | (mode.overlaps ? PathSet() : Only(kOverlap))};
      const bool overlaps = card_.backend().info().overlaps_kernels && paths_.IsOn(kOverlap);
      if (mode.is_replayed ? !paths_.IsOn(kGraphs) : mode.overlaps && !overlaps) continue;
      const absl::StatusOr<double> error = ErrorOf(test, mode);
      if (paths_.ran_out) return Attempt{kNoResult, &mode};
      attempt.suspects = Suspects(mode);
      if (!error.ok()) return BlameForFault(test, attempt.suspects, error.status());
      attempt.error = std::max(attempt.error, *error);
      if (*error <= test.tolerance) continue;
      attempt.failed_in = &mode;
      break;
    }
    return attempt;
  }

  PathSet Suspects(const Mode& mode) const {
    return mode.overlaps ? paths_.taken & (Only(kOverlap) | Only(kGraphs)) : paths_.taken;
  }

  absl::StatusOr<double> ErrorOf(const KernelCase& test, const Mode& mode) {
    card_.Reset();
    thresholds_ = test.thresholds.value_or(own_thresholds_);
    const Trial trial = test.prepare(card_);
    const auto work = [&] {
      trial.run();
      return absl::OkStatus();
    };
    if (mode.is_replayed) check_.recording = card_.backend().Record(0, work);
    if (!check_.recording.ok()) paths_.off |= (off_ |= Only(kGraphs));
    RETURN_IF_ERROR(mode.is_replayed ? card_.backend().Replay(0, work) : work());
    const TurnedOff if_stuck{PrimeSuspect(Suspects(mode)),
                             fmt::format("the {} never ended{}", test.name, mode.wording)};
    const std::shared_ptr<void> guarded = guard_ ? guard_(if_stuck) : nullptr;
    ASSIGN_OR_RETURN(const std::vector<float> actual, trial.read());
    return WorstRow(actual, expected_, trial.width);
  }

  absl::Status BlameForFault(const KernelCase& test, const PathSet& suspects,
                             const absl::Status& fault) {
    if (!absl::IsUnavailable(fault)) return fault;
    const absl::Status status = WithContext(fault, "in the " + test.name);
    if (suspects.any()) TurnOff(PrimeSuspect(suspects), Message(status));
    return status;
  }

  void TurnOff(const PathSet& paths, std::string reason) {
    off_ |= paths;
    check_.turned_off.push_back({paths, std::move(reason)});
  }

  Fixture& card_;
  Fixture& cpu_;
  const WaitGuard& guard_;
  PathSwitches& paths_;
  ProductThresholds& thresholds_;
  const ProductThresholds own_thresholds_;
  KernelCheck& check_;
  PathSet off_;
  std::vector<float> expected_;  // Of the case in hand.
};

}  // namespace

KernelCheck CheckKernels(Backend& card, std::span<const KernelCase> cases, const WaitGuard& guard) {
  KernelCheck check;
  check.status = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const auto cpu, CreateCpuBackend({}));
    ASSIGN_OR_RETURN(const auto on_cpu, Fixture::Create(*cpu));
    ASSIGN_OR_RETURN(const auto on_card, Fixture::Create(card));
    return Checker(*on_card, *on_cpu, guard, check).Run(cases);
  }();
  return check;
}

std::string NamesOf(const PathSet& paths) {
  std::vector<std::string> names;
  for (int path = 0; path < kKernelPaths; ++path) {
    if (paths[path]) names.emplace_back(kKernelPathNames[path]);
  }
  return absl::StrJoin(names, ", ");
}

}  // namespace plimsoll
