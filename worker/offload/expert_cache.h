#ifndef PLIMSOLL_WORKER_OFFLOAD_EXPERT_CACHE_H_
#define PLIMSOLL_WORKER_OFFLOAD_EXPERT_CACHE_H_

#include <optional>
#include <span>
#include <vector>

#include "shard/shard.h"

namespace plimsoll {

// Which of a layer's parts the card has, and in which *slot* of its stacks. The first slots are a
// cache of parts in host RAM, and the rest never change. It only decides, and moves no bytes.
//
// Plain LRU would fetch every miss, which is slower than having the CPU compute it. So each part
// has a count of its uses that fades with every token, and a miss replaces the least used only if
// it is clearly ahead, and only once in kMissesPerAdmission misses.
class ExpertCache {
 public:
  struct Admission {
    int part = 0;
    int slot = 0;
  };

  ExpertCache(int parts, LayerOffload offload);

  int slots() const { return static_cast<int>(part_in_.size()); }
  // -1 if the card lacks it.
  int SlotOf(int part) const { return slot_of_[part]; }

  // `uses` is how many of a step's tokens chose each part.
  void NoteStep(std::span<const int> uses, int tokens);
  // After NoteStep, for a step whose misses the CPU computes: one of them that is worth fetching.
  std::optional<Admission> ChooseAdmission(std::span<const int> uses);
  // Once the slot's new contents are queued.
  void Admit(Admission admission);

 private:
  int cache_slots_;
  std::vector<int> slot_of_;        // [parts]
  std::vector<int> part_in_;        // [slots]
  std::vector<float> recent_uses_;  // [parts]
  int misses_ = 0;                  // That no admission has been charged to.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_OFFLOAD_EXPERT_CACHE_H_
