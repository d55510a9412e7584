// What the text and HTML reports both say.
#ifndef PLIMSOLL_PLANNER_REPORT_REPORT_PARTS_H_
#define PLIMSOLL_PLANNER_REPORT_REPORT_PARTS_H_

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "model/spec.h"
#include "planner/hardware/cluster.h"
#include "planner/plan.h"

namespace plimsoll {

inline constexpr std::array<std::string_view, 4> kMemoryParts = {"weights", "KV", "scratch",
                                                                 "runtime"};

// In the order of kMemoryParts.
std::array<int64_t, 4> PartsOf(const Placement& placement);

struct Fact {
  std::string label;
  std::string text;
};

// "a, b, c, d and 3 more"
std::string Shortened(std::vector<std::string> names);
// "llama-3.1-70b: llama Q4_0, 70.6B parameters, 37.2 GiB, 80 layers"
std::string DescribeModel(const ModelSpec& model);
// "3-way tensor parallel", "a pipeline of 2 stages"
std::string DescribeSplit(const Plan& plan);
// "cuda:0 NVIDIA GeForce RTX 3090", after its host's name when there are several hosts.
std::string DescribeDevice(const Cluster& cluster, int device);
// "layers 0-39"
std::string DescribeLayers(Range layers);
// "24 of 64 heads, 3 KV heads, 9,472 of 28,672 columns", in the shard's first layer.
std::string DescribeShare(const ModelSpec& model, const Shard& shard);
// "takes 21.9 GiB of the 23.6 GiB free", and by how much it is over if it is.
std::string DescribeUse(const Cluster& cluster, const Placement& placement);
std::string DescribeFlags(const Advice& advice);
// Negative when the device is overfilled.
int64_t SpareBytes(const Cluster& cluster, const Placement& placement);

// Context, KV, spill, speeds and host RAM.
std::vector<Fact> KeyFacts(const Plan& plan, const ModelSpec& model, const Cluster& cluster);
// Unused devices, warnings and notes.
std::vector<Fact> Remarks(const Plan& plan, const Cluster& cluster);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_REPORT_REPORT_PARTS_H_
