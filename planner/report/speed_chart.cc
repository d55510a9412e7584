#include "planner/report/speed_chart.h"

#include <algorithm>

#include "fmt/core.h"
#include "planner/core/wording.h"
#include "planner/report/chart_parts.h"

namespace plimsoll {

std::string SpeedChart(const Plan& plan) {
  const std::vector<DecodeSpeed>& speeds = plan.predicted.decode_by_context;
  const chart::Axes axes{1.05 * plan.limits.context,
                         std::max(1.0, 1.1 * speeds.front().tokens_per_second)};
  std::string points;
  std::string labels;
  for (const DecodeSpeed& speed : speeds) {
    const double x = axes.X(speed.context);
    const double y = axes.Y(speed.tokens_per_second);
    points += fmt::format("{:.1f},{:.1f} ", x, y);
    labels += chart::Label("start", x + 4, y - 8, FormatRate(speed.tokens_per_second));
  }
  return fmt::format(
      R"(<svg viewBox="0 0 900 356" role="img" aria-label="Speed against context">{}{})"
      R"(<polyline class="curve" points="{}"/>{}</svg>)",
      chart::Ticks(axes, WithCommas), chart::Label("start", 4, chart::kTop - 20, "tokens/s"),
      points, labels);
}

}  // namespace plimsoll
