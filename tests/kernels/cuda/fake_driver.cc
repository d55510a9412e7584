#include "tests/kernels/cuda/fake_driver.h"

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <sstream>

namespace {

plimsoll::FakeDriver fake = [] {
  plimsoll::FakeDriver driver;
  const char* text = std::getenv("FAKE_DRIVER");
  std::istringstream(text != nullptr ? text : "") >> driver.start_result >> driver.cards >>
      driver.cuda_version >> driver.compute_capability;
  return driver;
}();

}  // namespace

void plimsoll::SetFakeDriver(const FakeDriver& driver) { fake = driver; }

extern "C" {

int cuInit(unsigned /*flags*/) {
  if (fake.start_result < 0) std::raise(-fake.start_result);
  return fake.start_result;
}

int cuDeviceGetCount(int* count) {
  *count = fake.cards;
  return 0;
}

int cuDriverGetVersion(int* version) {
  *version = fake.cuda_version;
  return 0;
}

int cuDeviceGet(int* card, int ordinal) {
  *card = ordinal;
  return 0;
}

int cuDeviceGetName(char* name, int length, int /*card*/) {
  std::snprintf(name, length, "Stand-in card");
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int /*card*/) {
  constexpr int kMajor = 75;
  *value = attribute == kMajor ? fake.compute_capability / 10 : fake.compute_capability % 10;
  return 0;
}

int cuGetErrorString(int /*error*/, const char** text) {
  *text = "the driver's own words";
  return 0;
}

}  // extern "C"
