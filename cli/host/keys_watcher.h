#ifndef PLIMSOLL_CLI_HOST_KEYS_WATCHER_H_
#define PLIMSOLL_CLI_HOST_KEYS_WATCHER_H_

#include <thread>

#include "cli/flags/keys_file.h"

namespace plimsoll {

// For as long as the thread lasts, `keys` follow the file. One that cannot be read or has a mistake
// is logged, and changes nothing. There is no thread if there is no file, or it is a pipe.
std::jthread WatchKeysFile(KeySources sources, ApiKeys keys);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_HOST_KEYS_WATCHER_H_
