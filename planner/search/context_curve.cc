#include "planner/search/context_curve.h"

#include <algorithm>

namespace plimsoll {
namespace {

PlanOptions WithoutSpill(PlanOptions options) {
  options.spill = false;
  return options;
}

}  // namespace

ContextCurve::ContextCurve(ShardBytesTable& bytes_table, const Cluster& cluster,
                           const PlanOptions& options)
    : unspilled_(bytes_table, cluster, WithoutSpill(options)),
      with_spill_(bytes_table, cluster, options),
      max_unspilled_context_(unspilled_.LongestContext()),
      max_context_(
          std::max(max_unspilled_context_, options.spill ? with_spill_.LongestContext() : 0)) {}

const Solution& ContextCurve::At(int context) {
  const auto [entry, is_new] = solutions_.try_emplace(context);
  if (is_new) entry->second = SearchFor(context).Fastest(context);
  return entry->second;
}

}  // namespace plimsoll
