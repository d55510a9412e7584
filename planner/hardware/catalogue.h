// The GPUs that Plimsoll knows by name.
#ifndef PLIMSOLL_PLANNER_HARDWARE_CATALOGUE_H_
#define PLIMSOLL_PLANNER_HARDWARE_CATALOGUE_H_

#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "planner/hardware/cluster.h"

namespace plimsoll {

struct Card {
  std::string_view name;   // As the driver gives it. Cards of different memory may share one.
  std::string_view model;  // What a typed name starts with, less words such as "RTX".
  // What may follow, with the memory size and in any order. The first tells it from its siblings.
  std::string_view words;
  int sold_gb;
  int memory_mib;  // As nvidia-smi reports it.
  int compute_capability;
  double bandwidth_gb_per_second;
  double tera_operations_per_second;  // fp16 with fp32 sums; fp32 on Pascal with slow fp16.
  std::string_view link;              // The best that it has to other cards.
  bool is_variant = false;            // A name that also fits a sibling means that one.
};

std::span<const Card> Catalogue();

struct CardMatch {
  Card card;
  std::string note;  // When the name fits several cards: which was taken, and the others' names.
};

// Of the cards that `typed` fits, the largest that is no variant, and of those the fastest. Those
// that are sold with `memory_bytes` come before all others. NotFound lists the nearest names.
absl::StatusOr<CardMatch> FindCard(std::string_view typed, int64_t memory_bytes = 0);

// A name without spaces that fits this card alone: "3090", "4060ti-8gb", "a100-pcie-80gb".
std::string ShortName(const Card& card);

// NVIDIA turned it off over PCIe in GeForce cards from Turing on.
bool LacksPeerAccess(std::string_view name, int compute_capability);

// The card with nothing else running on it. Its host and id are left to the caller.
Device DeviceOf(const Card& card);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_HARDWARE_CATALOGUE_H_
