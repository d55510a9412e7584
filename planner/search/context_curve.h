#ifndef PLIMSOLL_PLANNER_SEARCH_CONTEXT_CURVE_H_
#define PLIMSOLL_PLANNER_SEARCH_CONTEXT_CURVE_H_

#include <algorithm>
#include <map>

#include "planner/search/search.h"

namespace plimsoll {

// The fastest split at each context, found when it is first asked for. A context that fits without
// the spill CPUs does not use them. Keeps references to `bytes_table` and `cluster`.
class ContextCurve {
 public:
  ContextCurve(ShardBytesTable& bytes_table, const Cluster& cluster, const PlanOptions& options);

  int max_context() const { return max_context_; }
  int max_unspilled_context() const { return max_unspilled_context_; }
  // With all attention on the GPUs, and experts in host RAM; 0 without --spill.
  int max_offloaded_context() {
    return std::min(max_context_, with_spill_.LongestOffloadedContext());
  }

  Search& SearchFor(int context) {
    return context <= max_unspilled_context_ ? unspilled_ : with_spill_;
  }
  // The context must fit. The result lasts as long as the curve.
  const Solution& At(int context);
  // The longest context that the split for `context` holds.
  int EdgeOf(int context) { return SearchFor(context).LongestContext(At(context)); }

 private:
  Search unspilled_;
  Search with_spill_;
  int max_unspilled_context_;
  int max_context_;
  std::map<int, Solution> solutions_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_SEARCH_CONTEXT_CURVE_H_
