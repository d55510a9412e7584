// What the SVG charts of a quantity against context share.
#ifndef PLIMSOLL_PLANNER_REPORT_CHART_PARTS_H_
#define PLIMSOLL_PLANNER_REPORT_CHART_PARTS_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace plimsoll::chart {

// The plot's corners, in the units of a picture of 900 by 356.
inline constexpr double kLeft = 76;
inline constexpr double kRight = 870;
inline constexpr double kTop = 44;
inline constexpr double kBottom = 310;

// Both start at 0.
struct Axes {
  double tokens;
  double top;

  double X(double context) const { return kLeft + (kRight - kLeft) * context / tokens; }
  double Y(double value) const { return kBottom - (kBottom - kTop) * value / top; }
};

std::string Line(std::string_view style, double x1, double y1, double x2, double y2);
std::string Label(std::string_view anchor, double x, double y, std::string_view text);
// The grid and the labels of both axes. `format` writes a value of the upright one.
std::string Ticks(const Axes& axes, std::string (*format)(int64_t));

}  // namespace plimsoll::chart

#endif  // PLIMSOLL_PLANNER_REPORT_CHART_PARTS_H_
