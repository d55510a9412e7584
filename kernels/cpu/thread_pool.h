#ifndef PLIMSOLL_KERNELS_CPU_THREAD_POOL_H_
#define PLIMSOLL_KERNELS_CPU_THREAD_POOL_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/range.h"

namespace plimsoll::cpu {

// Threads that stay awake between the operations of a step, and sleep when the steps stop. A job
// waits for its tasks and not for the threads, so one that has lost its core while idle delays
// nothing. Use from one thread.
class ThreadPool {
 public:
  // The caller counts as one of the threads.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return threads_; }

  // Calls task(0) to task(count - 1) and returns when all are done. Each thread goes through
  // an equal run of consecutive tasks, and then helps with the ends of the others. Allocates
  // nothing.
  void Run(int count, absl::FunctionRef<void(int)> task);

 private:
  // Where threads wait for a condition on the pool's atomics.
  class Signal {
   public:
    // May return before the condition holds.
    void Await(absl::FunctionRef<bool()> condition);
    // Call after making the condition true.
    void Notify();

   private:
    std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable wake_;
  };

  // A thread's tasks that nobody has claimed. Until the end of a job, only it touches this line.
  struct alignas(64) Lane {
    std::atomic<Range> tasks;
  };

  void TakeTasks(int thread);

  const int threads_;
  // The job. A thread reads it only while it holds a task, which keeps the job from ending.
  const absl::FunctionRef<void(int)>* task_ = nullptr;
  std::vector<Lane> lanes_;  // [threads]
  std::atomic<uint32_t> jobs_started_ = 0;
  std::atomic<bool> stopping_ = false;
  Signal started_;
  alignas(64) std::atomic<int> unfinished_ = 0;
  Signal finished_;
  std::vector<std::thread> helpers_;
};

}  // namespace plimsoll::cpu

#endif  // PLIMSOLL_KERNELS_CPU_THREAD_POOL_H_
