// Naming, finding, opening and describing this host's devices.
#ifndef PLIMSOLL_WORKER_PROCESS_DEVICE_H_
#define PLIMSOLL_WORKER_PROCESS_DEVICE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace plimsoll {
namespace v1 {
class Hello;
}  // namespace v1

struct DeviceSpec {
  DeviceKind kind = DeviceKind::kCpu;
  int ordinal = 0;                 // Of a GPU.
  int threads = 1;                 // Of a CPU.
  int64_t memory_limit_bytes = 0;  // 0: none.
  bool spill_only = false;         // A CPU that is to hold only what the GPUs cannot.
  bool tunes = false;              // See Tuner.
  std::vector<int> cpus;  // The logical CPUs of the NUMA nodes that a CPU is kept on. Empty: any.

  // "cpu", "cpu:spill" or "cuda:1"
  std::string Id() const;
};

absl::StatusOr<DeviceSpec> ParseDevice(std::string_view id);

// `list` is device ids with commas between, `none`, or `auto`: every GPU, or else a CPU for each
// socket. With `threads` 0, the CPU devices share the host's cores equally.
absl::StatusOr<std::vector<DeviceSpec>> ChooseDevices(std::string_view list, int threads,
                                                      int64_t memory_limit_bytes);

// Also keeps the calling thread on the device's `cpus`.
absl::StatusOr<std::unique_ptr<Backend>> OpenDevice(const DeviceSpec& device);

// Fills all of `hello` but the addresses.
absl::Status Introduce(const DeviceSpec& device, Backend& backend, v1::Hello& hello);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_PROCESS_DEVICE_H_
