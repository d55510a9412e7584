#include "cli/terminal/progress_bar.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "base/clock.h"
#include "base/log_format.h"
#include "base/size.h"
#include "fmt/core.h"

namespace plimsoll {

void ProgressBar::Show(const std::string& task, int64_t done_bytes, int64_t total_bytes) {
  constexpr int kWidth = 24;
  const bool is_terminal = isatty(STDERR_FILENO) && GetLogFormat() == LogFormat::kText;
  const absl::Time now = MonotonicNow();
  if (std::exchange(task_, task) != task) {
    started_ = last_shown_ = now;
    first_bytes_ = done_bytes;
  }
  if (now - last_shown_ < (is_terminal ? absl::Milliseconds(100) : absl::Seconds(5))) return;
  last_shown_ = now;

  const double fraction = std::clamp(static_cast<double>(done_bytes) / total_bytes, 0.0, 1.0);
  const double rate = (done_bytes - first_bytes_) / absl::ToDoubleSeconds(now - started_);
  const std::string figures = fmt::format("{:3.0f}% of {}, {}/s", 100 * fraction,
                                          FormatSize(total_bytes), FormatSize(std::max(rate, 0.0)));
  if (is_terminal) {
    const std::string bar(static_cast<int>(fraction * kWidth), '#');
    fmt::print(stderr, "\r{} [{:<{}}] {}\x1b[K", task, bar, kWidth, figures);
    is_drawn_ = true;
  } else {
    WriteReport(LogLevel::kInfo, fmt::format("{}: {}\n", task, figures));
  }
}

void ProgressBar::Clear() {
  if (std::exchange(is_drawn_, false)) fmt::print(stderr, "\r\x1b[K");
}

}  // namespace plimsoll
