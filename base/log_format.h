// The form of a log line, and what it says besides its message.
#ifndef PLIMSOLL_BASE_LOG_FORMAT_H_
#define PLIMSOLL_BASE_LOG_FORMAT_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "base/log.h"

namespace plimsoll {

enum class LogFormat { kText, kJson };

inline constexpr std::string_view kLogFormatNames[] = {"text", "json"};

void SetLogFormat(LogFormat format);
LogFormat GetLogFormat();

// Every later line of this process names these. The device is set before any thread starts.
void SetLogEpoch(int64_t epoch);
void SetLogDevice(std::string device);

struct LogField {
  std::string_view name;
  std::variant<std::string, int64_t, double> value;
};

// The fields follow the message as name=value, or are members of the JSON object.
void WriteLog(LogLevel level, std::string_view message, std::span<const LogField> fields);

// Lines for people, such as a plan: printed as they are among text logs, whatever the level, and as
// one message among JSON logs.
void WriteReport(LogLevel level, std::string_view lines);

}  // namespace plimsoll

#endif  // PLIMSOLL_BASE_LOG_FORMAT_H_
