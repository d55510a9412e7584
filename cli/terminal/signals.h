#ifndef PLIMSOLL_CLI_TERMINAL_SIGNALS_H_
#define PLIMSOLL_CLI_TERMINAL_SIGNALS_H_

#include "absl/time/time.h"

namespace plimsoll {

// How often a loop that waits for something else looks at CaughtSignal.
inline constexpr absl::Duration kSignalPollPeriod = absl::Milliseconds(50);

// From now on SIGINT and SIGTERM are only noted, so that the command can stop its workers. A second
// one ends the process.
void CatchStopSignals();
// The signal's number, or 0.
int CaughtSignal();

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_TERMINAL_SIGNALS_H_
