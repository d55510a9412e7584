// What the simulated workers and clients share. Everything that varies comes from one seed.
#ifndef PLIMSOLL_TESTS_COORDINATOR_SIMULATION_WORLD_H_
#define PLIMSOLL_TESTS_COORDINATOR_SIMULATION_WORLD_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/core/coordinator.h"

namespace plimsoll::simulation {

using Ms = int64_t;

inline constexpr int kMostWorkers = 4;
inline constexpr Ms kRoundMs = 50;
inline constexpr Ms kLongestDelayMs = 1200;  // Of a message.
inline constexpr Ms kForever = Ms{1} << 40;
// A prompt that starts with one of these kills a worker: at once, or when it is first decoded.
inline constexpr int32_t kKillsInPrompt = 249;
inline constexpr int32_t kKillsInDecode = 248;

class Worker;

struct World {
  explicit World(uint64_t seed) : random(seed) {}

  // Both ends included. The standard's distributions differ between libraries.
  int64_t Between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random() % (most - least + 1));
  }
  bool OneIn(int n) { return random() % n == 0; }
  Ms& CutUntil(int a, int b) { return cuts[std::minmax(a, b)]; }
  bool CoordinatorRuns() const { return coordinator && now >= coordinator_stopped_until; }

  std::mt19937_64 random;
  Ms now = 0;
  absl::Status verdict;  // The first promise that was broken.
  std::vector<Worker*> workers;
  std::unique_ptr<Coordinator> coordinator;
  Ms coordinator_stopped_until = 0;
  std::map<std::pair<int, int>, Ms> cuts;  // Between two workers.
  Ms last_work = 0;                        // When any worker last computed.
  Ms last_news_of_work = 0;   // At the coordinator. A short partition or freeze holds it back.
  int64_t messages_sent = 0;  // By the coordinator.
  int loads = 0;
  int kept_shards = 0;
  // Where models share devices: the daemon of that worker starts another process.
  std::function<void(const Worker&)> add_process;
  bool may_overfill = false;  // Faults may have hidden a neighbour's shard from a plan.
};

}  // namespace plimsoll::simulation

#endif  // PLIMSOLL_TESTS_COORDINATOR_SIMULATION_WORLD_H_
