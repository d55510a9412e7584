#include "base/log.h"

#include <unistd.h>
#include <utf8proc.h>

#include <algorithm>
#include <atomic>

#include "absl/time/clock.h"
#include "base/log_format.h"
#include "nlohmann/json.hpp"
#include "spdlog/sinks/stdout_color_sinks.h"
#include "spdlog/spdlog.h"

namespace plimsoll {
namespace {

std::atomic<LogLevel> lowest_level = LogLevel::kInfo;
std::atomic<LogFormat> current_format = LogFormat::kText;
std::atomic<int64_t> current_epoch = 0;

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::info,
                                                   spdlog::level::warn, spdlog::level::err};
  return kLevels[static_cast<int>(level)];
}

// Never freed, here and below: threads may still log while the process exits.
spdlog::logger* NewSink(const std::string& pattern) {
  auto* logger =
      new spdlog::logger("plimsoll", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
  logger->set_pattern(pattern);
  logger->set_level(spdlog::level::debug);
  return logger;
}

std::string& Device() {
  static auto* const device = new std::string();
  return *device;
}

// C0, DEL and C1; the separators of lines and paragraphs; and the embeddings, overrides and
// isolates that reorder the text after them.
bool IsControl(int32_t code) {
  return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

void WriteText(LogLevel level, std::string_view message, std::span<const LogField> fields) {
  static spdlog::logger* const sink = NewSink("%Y-%m-%d %H:%M:%S.%e %^%l%$ %v");
  std::string line;
  if (!Device().empty()) line += fmt::format("[{}] ", Device());
  if (const int64_t epoch = current_epoch; epoch > 0) line += fmt::format("[epoch {}] ", epoch);
  line += message;
  for (const LogField& field : fields) {
    std::visit([&](const auto& value) { line += fmt::format(" {}={}", field.name, value); },
               field.value);
  }
  sink->log(ToSpdlog(level), "{}", Printable(line));
}

void WriteJson(LogLevel level, std::string_view message, std::span<const LogField> fields) {
  static spdlog::logger* const sink = NewSink("%v");
  nlohmann::ordered_json line;
  line["time"] = absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone());
  line["level"] = kLogLevelNames[static_cast<int>(level)];
  line["message"] = message;
  line["pid"] = getpid();
  if (!Device().empty()) line["device"] = Device();
  if (const int64_t epoch = current_epoch; epoch > 0) line["epoch"] = epoch;
  for (const LogField& field : fields) {
    std::visit([&](const auto& value) { line[std::string(field.name)] = value; }, field.value);
  }
  sink->log(ToSpdlog(level), "{}",
            line.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace));
}

}  // namespace

void SetLogLevel(LogLevel level) { lowest_level = level; }

LogLevel GetLogLevel() { return lowest_level; }

void SetLogFormat(LogFormat format) { current_format = format; }

LogFormat GetLogFormat() { return current_format; }

void SetLogEpoch(int64_t epoch) { current_epoch = epoch; }

void SetLogDevice(std::string device) { Device() = std::move(device); }

void WriteLog(LogLevel level, std::string_view message) { WriteLog(level, message, {}); }

void WriteLog(LogLevel level, std::string_view message, std::span<const LogField> fields) {
  if (level < lowest_level) return;
  (current_format == LogFormat::kJson ? WriteJson : WriteText)(level, message, fields);
}

void WriteReport(LogLevel level, std::string_view lines) {
  if (current_format == LogFormat::kText) return fmt::print(stderr, "{}", lines);
  WriteLog(level, lines.substr(0, lines.find_last_not_of('\n') + 1));
}

std::string Printable(std::string_view text, std::string_view keep) {
  std::string printable;
  while (!text.empty()) {
    utf8proc_int32_t code = -1;
    const utf8proc_ssize_t length = utf8proc_iterate(
        reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
    // A byte that is not UTF-8 is a control to a terminal that takes eight-bit ones.
    const std::string_view character = text.substr(0, std::max<utf8proc_ssize_t>(length, 1));
    if ((length > 0 && !IsControl(code)) || keep.find(character) != std::string_view::npos) {
      printable += character;
    } else {
      for (const uint8_t byte : character) printable += fmt::format("\\x{:02x}", byte);
    }
    text.remove_prefix(character.size());
  }
  return printable;
}

}  // namespace plimsoll
