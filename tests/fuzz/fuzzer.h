// What the fuzzers share. Each includes this once, and defines Fuzz.
#ifndef PLIMSOLL_TESTS_FUZZ_FUZZER_H_
#define PLIMSOLL_TESTS_FUZZ_FUZZER_H_

#include <sys/time.h>

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "absl/status/statusor.h"

namespace plimsoll {

void Fuzz(std::string_view input);

inline void Require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

// Whether the input was taken. If not, the refusal must blame the input and say something.
template <typename T>
bool Accepted(const absl::StatusOr<T>& result) {
  Require(result.ok() || !result.status().message().empty(), "a refusal gives a reason");
  Require(!absl::IsInternal(result.status()), "bad input is not an internal error");
  return result.ok();
}

// Takes what comes before the first zero byte, which is how one input holds several texts.
inline std::string_view TakePart(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find('\0'));
  input.remove_prefix(part.size() + (part.size() < input.size() ? 1 : 0));
  return part;
}

}  // namespace plimsoll

// NOLINTNEXTLINE(misc-definitions-in-headers): libFuzzer calls it by this name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // libFuzzer's own timeout is by the wall clock, which a busy machine would trip.
  std::signal(SIGPROF, [](int) { plimsoll::Require(false, "an input takes under 2 CPU-minutes"); });
  const itimerval limit = {.it_value = {.tv_sec = 120}};
  setitimer(ITIMER_PROF, &limit, nullptr);
  plimsoll::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}

#endif  // PLIMSOLL_TESTS_FUZZ_FUZZER_H_
