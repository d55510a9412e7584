#ifndef PLIMSOLL_CLI_COMMANDS_DOCTOR_REPORT_H_
#define PLIMSOLL_CLI_COMMANDS_DOCTOR_REPORT_H_

// `plimsoll doctor --report`: what a bug report needs, and nothing that is the user's own.
#include <string>
#include <string_view>

#include "kernels/backend.h"

namespace plimsoll {
namespace v1 {
class DeviceFacts;
class Diagnosis;
}  // namespace v1

// In the card's own process. Runs every kernel path, and measures what the libraries take.
v1::DeviceFacts ExamineCard(Backend& card);

// `findings` is the report that `doctor` prints.
std::string BugReport(const v1::Diagnosis& diagnosis, std::string_view findings);

// Replaces each path in `text`, except for the system's own and for a library's file name.
std::string WithoutUsersPaths(std::string_view text);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_COMMANDS_DOCTOR_REPORT_H_
