// Both ends of the command line between `plimsoll doctor` and the processes in which it opens
// devices: a card that hangs or faults must not take the report with it.
#ifndef PLIMSOLL_CLI_COMMANDS_DOCTOR_DEVICE_H_
#define PLIMSOLL_CLI_COMMANDS_DOCTOR_DEVICE_H_

#include <vector>

#include "absl/status/status.h"
#include "worker/process/device.h"

namespace plimsoll {
namespace v1 {
class HostFacts;
}  // namespace v1

// An error if the NVIDIA driver hangs or crashes its caller, so that this process must not call it.
absl::Status CheckDriverAnswers();

// Adds the devices to `host`, in order, and the link between each pair of working cards.
void ExamineDevices(const std::vector<DeviceSpec>& devices, bool checks_kernels,
                    v1::HostFacts& host);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_COMMANDS_DOCTOR_DEVICE_H_
