#include "kernels/cpu/thread_pool.h"

#include <chrono>
#include <utility>

#include "base/arithmetic.h"

namespace plimsoll::cpu {
namespace {

// Covers the gap between two operations.
constexpr std::chrono::microseconds kSpinTime(30);
// Covers a collective or the gap between two steps, while giving way to whoever needs the core.
constexpr std::chrono::microseconds kYieldTime(500);

// A thread claims this part of what is left, so the pieces shrink towards the end of a job.
constexpr int kPiecesOfALane = 4;

void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

void ThreadPool::Signal::Await(absl::FunctionRef<bool()> condition) {
  if (condition()) return;
  const auto start = std::chrono::steady_clock::now();
  while (!condition()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited < kSpinTime) {
      Pause();
    } else if (waited < kYieldTime) {
      std::this_thread::yield();
    } else {
      std::unique_lock lock(mutex_);
      ++sleepers_;
      // Any notice ends the sleep, so a thread that comes too late for one job is up for the next.
      if (!condition()) wake_.wait(lock);
      --sleepers_;
      return;
    }
  }
}

void ThreadPool::Signal::Notify() {
  if (sleepers_ == 0) return;
  const std::lock_guard lock(mutex_);
  wake_.notify_all();
}

ThreadPool::ThreadPool(int threads) : threads_(threads), lanes_(threads) {
  for (int thread = 1; thread < threads; ++thread) {
    helpers_.emplace_back([this, thread] {
      for (uint32_t seen = 0; !stopping_;) {
        started_.Await([&] { return jobs_started_ != seen || stopping_; });
        seen = jobs_started_;
        TakeTasks(thread);
      }
    });
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  started_.Notify();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::Run(int count, absl::FunctionRef<void(int)> task) {
  if (threads_ == 1 || count <= 1) {
    for (int i = 0; i < count; ++i) task(i);
    return;
  }
  task_ = &task;
  unfinished_.store(count, std::memory_order_relaxed);
  const auto start_of = [&](int64_t thread) {
    return static_cast<int>(CeilDiv(thread * count, threads_));
  };
  for (int thread = 0; thread < threads_; ++thread) {
    lanes_[thread].tasks.store({start_of(thread), start_of(thread + 1)}, std::memory_order_release);
  }
  ++jobs_started_;
  started_.Notify();
  TakeTasks(0);
  while (unfinished_ > 0) finished_.Await([this] { return unfinished_ == 0; });
}

// Taking from the end of another's lane leaves its owner's weights one stream, which it prefetches.
void ThreadPool::TakeTasks(int thread) {
  int done = 0;
  for (int turn = 0; turn < threads_; ++turn) {
    std::atomic<Range>& lane = lanes_[(thread + turn) % threads_].tasks;
    for (Range left = lane; left.size() > 0; left = lane) {
      const int count = CeilDiv(left.size(), kPiecesOfALane);
      const int cut = turn == 0 ? left.begin + count : left.end - count;
      Range taken = {left.begin, cut};
      Range rest = {cut, left.end};
      if (turn > 0) std::swap(taken, rest);
      if (!lane.compare_exchange_weak(left, rest)) continue;
      for (int i = taken.begin; i < taken.end; ++i) (*task_)(i);
      done += count;
    }
  }
  if (done > 0 && unfinished_.fetch_sub(done) == done) finished_.Notify();
}

}  // namespace plimsoll::cpu
