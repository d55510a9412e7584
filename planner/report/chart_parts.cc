#include "planner/report/chart_parts.h"

#include <bit>

#include "fmt/core.h"
#include "planner/core/wording.h"

namespace plimsoll::chart {
namespace {

constexpr int kMostTicks = 8;

int64_t TickStep(double range) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(range / kMostTicks) + 1));
}

}  // namespace

std::string Line(std::string_view style, double x1, double y1, double x2, double y2) {
  return fmt::format(R"(<line class="{}" x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}"/>)", style,
                     x1, y1, x2, y2);
}

std::string Label(std::string_view anchor, double x, double y, std::string_view text) {
  return fmt::format("<text text-anchor=\"{}\" x=\"{:.1f}\" y=\"{:.1f}\">{}</text>\n", anchor, x, y,
                     text);
}

std::string Ticks(const Axes& axes, std::string (*format)(int64_t)) {
  std::string svg;
  for (int64_t value = 0; value <= axes.top; value += TickStep(axes.top)) {
    const double y = axes.Y(static_cast<double>(value));
    svg += Line("grid", kLeft - 4, y, kRight, y) + Label("end", kLeft - 8, y + 4, format(value));
  }
  for (int64_t tokens = 0; tokens <= axes.tokens; tokens += TickStep(axes.tokens)) {
    svg += Label("middle", axes.X(static_cast<double>(tokens)), kBottom + 18, WithCommas(tokens));
  }
  return svg + Label("middle", (kLeft + kRight) / 2, kBottom + 38, "context, in tokens");
}

}  // namespace plimsoll::chart
