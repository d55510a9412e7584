#include "coordinator/forecast/latency_chart.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "fmt/core.h"
#include "planner/report/chart_parts.h"

namespace plimsoll {
namespace {

struct LatencyCurve {
  const char* name;
  double Percentiles::*figure;
  const char* colour;
};

constexpr LatencyCurve kLatencyCurves[] = {{"median", &Percentiles::p50, "#2fa37a"},
                                           {"90th percentile", &Percentiles::p90, "#3b74c4"},
                                           {"99th percentile", &Percentiles::p99, "#a56cc9"}};

// 1, 2 or 5 times a power of ten, for at most eight ticks.
double RoundTickStep(double range) {
  const double power = std::pow(10, std::floor(std::log10(range / 8)));
  for (const int factor : {1, 2, 5}) {
    if (range <= 8 * factor * power) return factor * power;
  }
  return 10 * power;
}

std::string LatencyGrid(const chart::Axes& axes) {
  std::string svg;
  const double seconds = RoundTickStep(axes.top);
  for (int tick = 0; tick * seconds <= axes.top; ++tick) {
    const double y = axes.Y(tick * seconds);
    svg += chart::Line("grid", chart::kLeft - 4, y, chart::kRight, y) +
           chart::Label("end", chart::kLeft - 8, y + 4,
                        tick == 0 ? "0" : FormatLatency(tick * seconds));
  }
  const double rate = RoundTickStep(axes.tokens);
  for (int tick = 0; tick * rate <= axes.tokens; ++tick) {
    svg += chart::Label("middle", axes.X(tick * rate), chart::kBottom + 18,
                        fmt::format("{:g}", tick * rate));
  }
  return svg + chart::Label("middle", (chart::kLeft + chart::kRight) / 2, chart::kBottom + 38,
                            "requests a second");
}

// Past the capacity a time depends on how long the load lasts, so those trials are left out.
std::string LatencyChart(const char* title, Percentiles RateTrial::*latency,
                         std::optional<double> limit, const TrafficResult& result) {
  std::vector<RateTrial> trials = result.trials;
  std::erase_if(trials,
                [](const RateTrial& trial) { return trial.broken == TrafficLimit::kCapacity; });
  if (trials.empty()) return "";
  double longest = 0;
  for (const RateTrial& trial : trials) longest = std::max(longest, (trial.*latency).p99);
  const chart::Axes axes{1.05 * result.capacity, 1.1 * std::max(longest, limit.value_or(0))};
  std::string svg = LatencyGrid(axes);
  std::string keys;
  for (const LatencyCurve& curve : kLatencyCurves) {
    std::string points;
    for (const RateTrial& trial : trials) {
      points +=
          fmt::format("{:.1f},{:.1f} ", axes.X(trial.rate), axes.Y(trial.*latency.*curve.figure));
    }
    svg += fmt::format(R"(<polyline class="curve" style="stroke:{}" points="{}"/>)", curve.colour,
                       points);
    keys += fmt::format(R"(<span class="part"><i class="key" style="background:{}"></i>{}</span>)",
                        curve.colour, curve.name);
  }
  if (limit) {
    svg += chart::Line("edge", chart::kLeft, axes.Y(*limit), chart::kRight, axes.Y(*limit)) +
           chart::Label("start", chart::kLeft + 4, axes.Y(*limit) - 6, "limit");
  }
  const auto mark = [&](const char* name, double rate, double y) {
    if (rate <= 0 || rate > axes.tokens) return;
    svg += chart::Line("mark", axes.X(rate), y + 4, axes.X(rate), chart::kBottom) +
           chart::Label("middle", axes.X(rate), y, name);
  };
  mark("asked", result.asked.rate, chart::kTop - 24);
  mark("highest", result.highest_rate, chart::kTop - 8);
  return fmt::format(
      "<h2>{0}</h2>\n<p>{1}</p>\n<div class=\"chart\"><svg viewBox=\"0 0 900 356\" role=\"img\" "
      "aria-label=\"{0}\">{2}</svg></div>\n",
      title, keys, svg);
}

}  // namespace

std::string FormatLatency(double seconds) {
  if (seconds >= 100) return fmt::format("{:.0f} s", seconds);
  if (seconds >= 0.9995) return fmt::format("{:.3g} s", seconds);
  return fmt::format("{:.3g} ms", 1e3 * seconds);
}

std::string LatencyCharts(const Traffic& traffic, const TrafficResult& result) {
  std::string html = LatencyChart("Time to the first token against rate", &RateTrial::first_token,
                                  traffic.ttft_seconds, result);
  if (traffic.max_tokens == 1) return html;
  return html + LatencyChart("Time between tokens against rate", &RateTrial::between_tokens,
                             traffic.itl_seconds, result);
}

}  // namespace plimsoll
