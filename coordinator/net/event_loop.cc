#include "coordinator/net/event_loop.h"

#include <deque>
#include <exception>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "boost/asio/executor_work_guard.hpp"
#include "boost/asio/io_context.hpp"
#include "boost/asio/post.hpp"
#include "boost/asio/steady_timer.hpp"

namespace plimsoll {

namespace asio = boost::asio;

struct EventLoop::State {
  void RunUntilStopped() {
    while (!context.stopped()) {
      try {
        context.run();
      } catch (const std::exception& error) {  // One request must not end everybody's.
        LogError("serving a client failed: {}", error.what());
      }
    }
  }

  void PostTurn() {
    asio::post(context, [this] { TakeTurn(); });
  }

  // Asio looks at its sockets only once all that was posted has run. So tasks have a queue of their
  // own, and thousands at once do not hold up a health check.
  void TakeTurn() {
    constexpr absl::Duration kTurn = absl::Milliseconds(1);
    const absl::Cleanup go_on = [this] {
      const std::lock_guard lock(mutex);
      has_turn = !tasks.empty();
      if (has_turn) PostTurn();
    };
    const absl::Time start = MonotonicNow();
    do {
      std::unique_lock lock(mutex);
      if (tasks.empty()) return;
      const std::function<void()> task = std::move(tasks.front());
      tasks.pop_front();
      lock.unlock();
      task();
    } while (MonotonicNow() < start + kTurn);
    // One look takes in only 128 sockets. After a task that had to wait for a lock, the sockets get
    // as long as it took, or one at the back of thousands would wait for many such tasks.
    const absl::Time now = MonotonicNow();
    while (MonotonicNow() < now + (now - start) && context.poll_one() > 0) continue;
  }

  // With a concurrency hint of 1, Asio counts what a handler posts only once that returns. The poll
  // in TakeTurn can finish such work first, and the loop would then stop for want of any.
  asio::io_context context;
  asio::executor_work_guard<asio::io_context::executor_type> stays_up{context.get_executor()};
  std::mutex mutex;
  std::deque<std::function<void()>> tasks;
  bool has_turn = false;                               // One is posted or running.
  std::jthread thread{[this] { RunUntilStopped(); }};  // Last, so joined first.
};

EventLoop::EventLoop() : state_(std::make_unique<State>()) {}

EventLoop::~EventLoop() { state_->context.stop(); }

void EventLoop::Post(std::function<void()> task) {
  const std::lock_guard lock(state_->mutex);
  state_->tasks.push_back(std::move(task));
  if (!std::exchange(state_->has_turn, true)) state_->PostTurn();
}

void EventLoop::Run(const std::function<void()>& task) {
  const auto packaged = std::make_shared<std::packaged_task<void()>>(task);
  std::future<void> done = packaged->get_future();
  Post([packaged] { (*packaged)(); });
  done.get();
}

asio::io_context& EventLoop::context() { return state_->context; }

struct Timer::State {
  explicit State(asio::io_context& context) : timer(context) {}

  asio::steady_timer timer;
  std::function<void()> action;
  // Counts cancellations, because a wait that has ended but not yet been handled cannot be undone.
  int64_t turn = 0;
};

Timer::Timer(EventLoop& loop) : state_(std::make_shared<State>(loop.context())) {}

Timer::~Timer() = default;

void Timer::Set(absl::Duration delay, std::function<void()> action) {
  state_->action = std::move(action);
  state_->timer.expires_after(absl::ToChronoNanoseconds(delay));
  state_->timer.async_wait(
      [weak = std::weak_ptr(state_), turn = ++state_->turn](const boost::system::error_code&) {
        const std::shared_ptr<State> state = weak.lock();
        if (state && state->turn == turn) std::exchange(state->action, nullptr)();
      });
}

void Timer::Cancel() {
  ++state_->turn;
  state_->action = nullptr;
  state_->timer.cancel();
}

}  // namespace plimsoll
