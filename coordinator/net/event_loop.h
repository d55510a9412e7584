// A thread that runs Asio's handlers, behind an interface that keeps Asio's headers out.
#ifndef PLIMSOLL_COORDINATOR_NET_EVENT_LOOP_H_
#define PLIMSOLL_COORDINATOR_NET_EVENT_LOOP_H_

#include <functional>
#include <memory>

#include "absl/time/time.h"

namespace boost::asio {
class io_context;
}  // namespace boost::asio

namespace plimsoll {

class EventLoop {
 public:
  EventLoop();
  // Waits for the task that is running, and drops the rest.
  ~EventLoop();

  // From any thread. Tasks run in the order of posting.
  void Post(std::function<void()> task);
  // From any other thread. Returns when the task has run.
  void Run(const std::function<void()>& task);

  boost::asio::io_context& context();

 private:
  struct State;

  std::unique_ptr<State> state_;
};

// For the loop's thread alone. Destroying it cancels it, so an action may refer to its owner.
class Timer {
 public:
  explicit Timer(EventLoop& loop);
  Timer(const Timer&) = delete;
  ~Timer();

  // Replaces any action that has not run yet.
  void Set(absl::Duration delay, std::function<void()> action);
  void Cancel();

 private:
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_EVENT_LOOP_H_
