#include "text/constraint/trial.h"

#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <new>
#include <system_error>

#include "base/status.h"

namespace plimsoll {
namespace {

constexpr int kTrialOutOfMemory = 3;
// By the wall clock, for a copy that gets no processor or waits for a lock.
constexpr unsigned kLongestTrialSeconds = 30;

// What RLIMIT_DATA counts: the sixth figure of statm, in pages.
int64_t DataBytes() {
  std::ifstream statm("/proc/self/statm");
  int64_t pages = 0;
  for (int i = 0; i < 6; ++i) statm >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

[[noreturn]] void BeTrial(const std::function<void()>& work, absl::Duration cpu_time,
                          rlim_t data_bytes) {
  closefrom(0);  // Or a client's connection would stay open for as long as this lives.
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  for (const int signal : {SIGPROF, SIGALRM, SIGSEGV, SIGABRT}) std::signal(signal, SIG_DFL);
  const rlimit no_core = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  const rlimit data = {data_bytes, data_bytes};
  setrlimit(RLIMIT_DATA, &data);
  std::set_new_handler([] { _exit(kTrialOutOfMemory); });
  const itimerval timer = {.it_value = absl::ToTimeval(cpu_time)};
  setitimer(ITIMER_PROF, &timer, nullptr);
  alarm(kLongestTrialSeconds);
  work();
  _exit(EXIT_SUCCESS);
}

}  // namespace

absl::StatusOr<TrialEnd> RunTrial(const std::function<void()>& work, absl::Duration cpu_time,
                                  int64_t memory_bytes) {
  const int64_t data_bytes = DataBytes() + memory_bytes;
  const pid_t child = fork();
  if (child == 0) BeTrial(work, cpu_time, data_bytes);
  int status = 0;
  if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) {
    return Unavailable("cannot be tried out in a new process: {}",
                       std::generic_category().message(errno));
  }
  if (WIFEXITED(status)) {
    return WEXITSTATUS(status) == EXIT_SUCCESS        ? TrialEnd::kFinished
           : WEXITSTATUS(status) == kTrialOutOfMemory ? TrialEnd::kOutOfMemory
                                                      : TrialEnd::kCrashed;
  }
  if (WTERMSIG(status) == SIGPROF) return TrialEnd::kOutOfTime;
  if (WTERMSIG(status) == SIGSEGV || WTERMSIG(status) == SIGABRT) return TrialEnd::kCrashed;
  return Unavailable("was being tried out in a process that was ended by signal {}; try again",
                     WTERMSIG(status));
}

}  // namespace plimsoll
