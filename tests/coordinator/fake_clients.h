// Starting a FakeCluster, and reading from it.
#ifndef PLIMSOLL_TESTS_COORDINATOR_FAKE_CLIENTS_H_
#define PLIMSOLL_TESTS_COORDINATOR_FAKE_CLIENTS_H_

#include <memory>
#include <utility>
#include <vector>

#include "base/status.h"
#include "tests/coordinator/fake_workers.h"
#include "tests/support/status_matchers.h"

namespace plimsoll {

inline const std::vector<int32_t> kPrompt = {3, 1, 4, 1, 5};

struct Reader {
  Reader(FakeCluster& cluster, int max_tokens, std::vector<int32_t> prompt = kPrompt)
      : coordinator(cluster.coordinator),
        mailbox(coordinator.replica()
                    .Submit({.prompt = std::move(prompt), .max_tokens = max_tokens})
                    .value()) {}

  absl::Status Read() {
    ASSIGN_OR_RETURN(const auto collected,
                     coordinator.replica().Collect(*mailbox, absl::ZeroDuration()));
    for (const SampledToken& sampled : collected) tokens.push_back(sampled.token);
    return absl::OkStatus();
  }

  Coordinator& coordinator;
  std::shared_ptr<Mailbox> mailbox;
  std::vector<int32_t> tokens;
};

inline CoordinatorOptions Pipeline() {
  return {.plan = {.context = 1024, .stage_widths = {1, 1}}, .wait_for = 2};
}

inline void Start(FakeCluster& cluster, int workers, int64_t free_bytes = kGiB) {
  for (int i = 0; i < workers; ++i) cluster.Join(free_bytes);
  cluster.Work();
  ASSERT_OK(cluster.coordinator.Readiness());
}

}  // namespace plimsoll

#endif  // PLIMSOLL_TESTS_COORDINATOR_FAKE_CLIENTS_H_
