#include "planner/report/memory_chart.h"

#include <algorithm>

#include "base/size.h"
#include "fmt/core.h"
#include "planner/core/wording.h"
#include "planner/report/chart_parts.h"
#include "planner/report/report_parts.h"
#include "shard/layout.h"
#include "shard/pool_sizes.h"

namespace plimsoll {
namespace {

using chart::Axes, chart::Label, chart::Line, chart::Ticks;
using chart::kBottom, chart::kLeft, chart::kRight, chart::kTop;

constexpr size_t kKvPart = 1;
// From the bottom up: what does not grow lies under what does.
constexpr size_t kStackOrder[] = {0, 3, 2, kKvPart};

// A dashed line at a context, labelled in this row above the plot.
std::string Mark(const Axes& axes, int context, int row, std::string_view name) {
  const double x = axes.X(context);
  const double y = kTop - 8 - 16 * row;
  const bool on_right = x > (kLeft + kRight) / 2;
  return Line("mark", x, y - 10, x, kBottom) +
         Label(on_right ? "end" : "start", x + (on_right ? -5 : 5), y,
               fmt::format("{}: {}", name, WithCommas(context)));
}

// The plan's state as its context varies. The bounded pools stop growing at the knee.
class KvCurve {
 public:
  KvCurve(const Plan& plan, const ModelSpec& model) {
    const Limits& limits = plan.limits;
    const double tokens_per_page = 1.0 * kPageTokens / plan.options.concurrency;
    Limits endless = limits;
    endless.kv_pages() = kMaxKvPages;
    for (const StateKind kind : kEveryStateKind) {
      if (!HasBoundedPool(limits, kind)) continue;
      const int entries = limits.pools[kind].entries;
      const int most = std::max(entries, EntriesFor(kind, endless, plan.options.concurrency));
      knee_tokens_ = std::max(knee_tokens_, tokens_per_page * most);
      growth_to_knee_[kind] = 1.0 * most / entries;
    }
    for (const Placement* placement : plan.Placements()) {
      const ShardLayout layout = LayOutShard(model, placement->shard, limits);
      int64_t paged = layout.kv_bytes;
      for (const std::vector<BlockLayout>& blocks : layout.layers) {
        for (const BlockLayout& block : blocks) {
          if (block.state_kind == StateKind::kPaged) continue;
          paged -= block.state.bytes;
          bounded_bytes_ += growth_to_knee_[block.state_kind] * block.state.bytes;
        }
      }
      paged_per_token_ += paged / (limits.kv_pages() * tokens_per_page);
    }
  }

  double knee_tokens() const { return knee_tokens_; }
  double Bytes(double tokens) const {
    return paged_per_token_ * tokens + bounded_bytes_ * std::min(1.0, tokens / knee_tokens_);
  }

 private:
  double knee_tokens_ = 1;
  PerState<double> growth_to_knee_;
  double paged_per_token_ = 0;
  double bounded_bytes_ = 0;  // At the knee.
};

}  // namespace

std::string MemoryChart(const Plan& plan, const ModelSpec& model, const Cluster& cluster) {
  std::array<double, 4> parts = {};
  double needed = 0;
  double available = 0;
  for (const Placement* placement : plan.Placements()) {
    for (size_t i = 0; i < parts.size(); ++i) parts[i] += PartsOf(*placement)[i];
    needed += placement->total_bytes();
    available += placement->total_bytes() + SpareBytes(cluster, *placement);
  }
  const int context = plan.limits.context;
  const double tokens = 1.15 * std::max(context, std::min(plan.max_context, model.trained_context));
  const KvCurve kv(plan, model);
  const double knee = std::min(tokens, kv.knee_tokens());
  const Axes axes{tokens, 1.1 * std::max(available, needed - parts[kKvPart] + kv.Bytes(tokens))};

  std::string svg = R"(<svg viewBox="0 0 900 356" role="img" aria-label="Memory against context">)";
  svg += Ticks(axes, FormatSize);
  double below = 0;
  for (const size_t part : kStackOrder) {
    svg += fmt::format("<polygon class=\"p{}\" points=\"{},{:.1f}", part, kLeft, axes.Y(below));
    for (const double at : {0.0, knee, tokens}) {
      svg += fmt::format(" {:.1f},{:.1f}", axes.X(at),
                         axes.Y(below + (part == kKvPart ? kv.Bytes(at) : parts[part])));
    }
    svg += fmt::format(" {},{:.1f}\"/>\n", kRight, axes.Y(below));
    below += parts[part];
  }
  svg += Line("edge", kLeft, axes.Y(available), kRight, axes.Y(available));
  svg += Label("start", kLeft + 6, axes.Y(available) - 6,
               "the plan's devices can give " + FormatSize(static_cast<int64_t>(available)));
  svg += Mark(axes, context, 0, plan.fits ? "this plan" : "does not fit");
  if (plan.max_context > 0 && plan.max_context != context && plan.max_context <= tokens) {
    svg += Mark(axes, plan.max_context, 1,
                plan.unused.empty() ? "longest that fits" : "longest with all devices");
  }
  return svg + "</svg>";
}

}  // namespace plimsoll
