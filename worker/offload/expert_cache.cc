#include "worker/offload/expert_cache.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "shard/overlap.h"

namespace plimsoll {
namespace {

// A use counts half after 69 tokens, about as long as admissions take to renew a cache.
constexpr float kFadePerToken = 0.99f;
constexpr float kClearlyAhead = 1.5f;

}  // namespace

ExpertCache::ExpertCache(int parts, LayerOffload offload)
    : cache_slots_(offload.cached_parts), slot_of_(parts, -1), recent_uses_(parts) {
  for (int part = offload.uncached_parts(); part < parts; ++part) {
    slot_of_[part] = slots();
    part_in_.push_back(part);
  }
}

// As if each part's uses were spread evenly over the step's tokens.
void ExpertCache::NoteStep(std::span<const int> uses, int tokens) {
  if (cache_slots_ == 0) return;
  const float fade = std::pow(kFadePerToken, static_cast<float>(tokens));
  const float weight = (1 - fade) / (1 - kFadePerToken) / static_cast<float>(tokens);
  for (size_t part = 0; part < uses.size(); ++part) {
    recent_uses_[part] = recent_uses_[part] * fade + weight * static_cast<float>(uses[part]);
  }
}

std::optional<ExpertCache::Admission> ExpertCache::ChooseAdmission(std::span<const int> uses) {
  if (cache_slots_ == 0) return std::nullopt;
  int best = -1;
  for (int part = 0; part < std::ssize(uses); ++part) {
    if (uses[part] == 0 || slot_of_[part] >= 0) continue;
    misses_ = std::min(misses_ + 1, 2 * kMissesPerAdmission);
    if (best < 0 || recent_uses_[part] > recent_uses_[best]) best = part;
  }
  if (best < 0 || misses_ < kMissesPerAdmission) return std::nullopt;
  const auto victim = std::ranges::min_element(part_in_.begin(), part_in_.begin() + cache_slots_,
                                               {}, [&](int part) { return recent_uses_[part]; });
  if (recent_uses_[best] <= kClearlyAhead * recent_uses_[*victim]) return std::nullopt;
  misses_ -= kMissesPerAdmission;
  return Admission{best, static_cast<int>(victim - part_in_.begin())};
}

void ExpertCache::Admit(Admission admission) {
  slot_of_[std::exchange(part_in_[admission.slot], admission.part)] = -1;
  slot_of_[admission.part] = admission.slot;
}

}  // namespace plimsoll
