// What Plimsoll asks of libcuda.so.1 and libnvidia-ml.so.1.
#include <cstdio>
#include <cstring>
#include <string>

#include "tests/simulated/machine.h"

using plimsoll::simulated::TheMachine;

extern "C" {

int cuInit(unsigned /*flags*/) {
  constexpr int kSystemNotReady = 802;
  return plimsoll::simulated::HasFault("no-fabric-manager") ? kSystemNotReady : 0;
}

int cuGetErrorString(int /*error*/, const char** text) {
  *text = "system not yet initialized";
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = static_cast<int>(TheMachine().cards.size());
  return 0;
}

int cuDriverGetVersion(int* version) {
  *version = TheMachine().driver_cuda_version;
  return 0;
}

int cuDeviceGet(int* card, int ordinal) {
  *card = ordinal;
  return 0;
}

int cuDeviceGetName(char* name, int length, int card) {
  std::snprintf(name, length, "%s", TheMachine().cards.at(card)->name);
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int card) {
  constexpr int kMajor = 75;
  const int capability = TheMachine().cards.at(card)->capability;
  *value = attribute == kMajor ? capability / 10 : capability % 10;
  return 0;
}

int nvmlInit_v2() { return 0; }

int nvmlSystemGetDriverVersion(char* release, unsigned length) {
  std::snprintf(release, length, "%d.0", TheMachine().driver);
  return 0;
}

// A handle points at the card's entry in the machine's list.
int nvmlDeviceGetHandleByUUID(const char* uuid, const void** handle) {
  *handle = &TheMachine().cards.at(std::stoi(uuid + std::strlen(uuid) - 2, nullptr, 16));
  return 0;
}

int nvmlDeviceGetMemoryInfo(const plimsoll::simulated::CardModel* const* handle,
                            uint64_t* total_free_used) {
  const auto card = static_cast<int>(handle - TheMachine().cards.data());
  total_free_used[0] = static_cast<uint64_t>((*handle)->memory_mib) << 20;
  total_free_used[1] = plimsoll::simulated::FreeBytes(card);
  total_free_used[2] = total_free_used[0] - total_free_used[1];
  return 0;
}

}  // extern "C"
