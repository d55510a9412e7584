#ifndef PLIMSOLL_KERNELS_CHECK_KERNEL_CHECK_H_
#define PLIMSOLL_KERNELS_CHECK_KERNEL_CHECK_H_

// Proves a GPU's kernels against the CPU's, and turns off the paths that disagree.
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "kernels/backend.h"
#include "kernels/check/cases.h"

namespace plimsoll {

struct CaseOutcome {
  std::string name;
  double error = 0;  // The worst of its runs; infinite if a result was not finite.
  double tolerance = 0;
  absl::Duration time;
};

struct TurnedOff {
  PathSet paths;
  std::string reason;  // "the Q4_K product of 5 tokens gave no finite result in a graph"
};

struct KernelCheck {
  // DataLoss if no path gives a right result. Unavailable for a fault of the card, after which it
  // is of no use to this process; the path that was running, if it has a twin, is then turned off.
  // Any other error, such as a lost peer, says nothing of the kernels.
  absl::Status status;
  std::vector<CaseOutcome> cases;
  std::vector<TurnedOff> turned_off;
  // Why graphs are off although none was wrong: one could not be made, as may be true only today.
  absl::Status recording;
};

// Called before each wait for the card, with what to turn off if it never ends. Its result is
// destroyed after the wait.
using WaitGuard = std::function<std::shared_ptr<void>(const TurnedOff& if_stuck)>;

// Runs each case eagerly, with overlapped launches if the card has them, and in a graph. It leaves
// the card's paths so that every case is right, with as few more turned off as it can. `card` has
// paths, and no workspace.
KernelCheck CheckKernels(Backend& card, std::span<const KernelCase> cases,
                         const WaitGuard& guard = {});

// "graphs, tiled attention"
std::string NamesOf(const PathSet& paths);

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_CHECK_KERNEL_CHECK_H_
