#include "kernels/cuda/runtime/driver_memory.h"

#include <dlfcn.h>

namespace plimsoll::cuda {
namespace {

// nvmlMemory_t. The library comes with the driver, and a minimal toolkit lacks its header.
struct NvmlMemory {
  uint64_t total, free, used;
};

// NVML's functions return 0 for success.
template <typename... Args>
bool Call(const char* name, Args... args) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  return function != nullptr && reinterpret_cast<int (*)(Args...)>(function)(args...) == 0;
}

bool IsStarted() {
  static const bool is_started = Call("nvmlInit_v2");
  return is_started;
}

}  // namespace

std::string DriverRelease() {
  char release[80] = "";
  if (IsStarted()) Call("nvmlSystemGetDriverVersion", release, unsigned{sizeof(release)});
  return release;
}

std::optional<int64_t> FreeBytesByDriver(const std::string& uuid) {
  void* card = nullptr;
  NvmlMemory memory{};
  if (IsStarted() && Call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &card) &&
      Call("nvmlDeviceGetMemoryInfo", card, &memory)) {
    return static_cast<int64_t>(memory.free);
  }
  return std::nullopt;
}

}  // namespace plimsoll::cuda
