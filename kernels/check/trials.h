// What the cases are built from.

#ifndef PLIMSOLL_KERNELS_CHECK_TRIALS_H_
#define PLIMSOLL_KERNELS_CHECK_TRIALS_H_

#include <cstdint>
#include <vector>

#include "base/status.h"
#include "kernels/check/cases.h"

namespace plimsoll {

template <typename T>
absl::StatusOr<std::vector<T>> CopyOut(Backend& backend, const T* device, int64_t count) {
  std::vector<T> values(count);
  RETURN_IF_ERROR(backend.CopyOut(values.data(), device, count * sizeof(T)));
  return values;
}

template <typename Args>
Trial OneOperation(Fixture& fixture, void (Backend::*operation)(const Args&), const Args& args,
                   const float* out, int rows, int width) {
  Backend* backend = &fixture.backend();
  return {[=] { (backend->*operation)(args); },
          [=] { return CopyOut(*backend, out, int64_t{rows} * width); }, width};
}

// Two sequences, whose pages take turns and run backwards.
class TwoSequences {
 public:
  static constexpr int kPagesPerSlot = 10;

  explicit TwoSequences(Fixture& fixture) : fixture_(fixture) {
    std::vector<int32_t> table(2 * kPagesPerSlot);
    for (int i = 0; i < std::ssize(table); ++i) {
      table[i] = 2 * (kPagesPerSlot - 1 - i % kPagesPerSlot) + i / kPagesPerSlot;
    }
    page_table_ = fixture.Put(table);
  }

  // Adds so many tokens to each.
  Batch Step(int to_first, int to_second) {
    std::vector<Run> runs;
    std::vector<int32_t> positions, slots;
    for (const int slot : {0, 1}) {
      const int count = slot == 0 ? to_first : to_second;
      if (count > 0) runs.push_back({static_cast<int>(slots.size()), count, lengths_[slot], slot});
      slots.insert(slots.end(), count, slot);
      for (int i = 0; i < count; ++i) positions.push_back(lengths_[slot]++);
    }
    return {.num_tokens = to_first + to_second,
            .num_runs = static_cast<int>(runs.size()),
            .runs = fixture_.Put(runs),
            .positions = fixture_.Put(positions),
            .slots = fixture_.Put(slots),
            .page_table = page_table_,
            .pages_per_slot = kPagesPerSlot};
  }

 private:
  Fixture& fixture_;
  const int32_t* page_table_;
  int lengths_[2] = {};
};

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_CHECK_TRIALS_H_
