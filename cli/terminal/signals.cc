#include "cli/terminal/signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

namespace plimsoll {
namespace {

std::atomic<int> caught_signal = 0;

void Note(int signal) {
  if (caught_signal.exchange(signal) != 0) _exit(128 + signal);
}

}  // namespace

void CatchStopSignals() {
  std::signal(SIGINT, Note);
  std::signal(SIGTERM, Note);
}

int CaughtSignal() { return caught_signal; }

}  // namespace plimsoll
