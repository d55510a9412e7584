#ifndef PLIMSOLL_TESTS_SIMULATED_CARD_STREAM_H_
#define PLIMSOLL_TESTS_SIMULATED_CARD_STREAM_H_

// The card that a process is using, and the work that is queued on it. Work runs as late as a card
// might run it: when the host waits for it or asks after it.
#include <cuda_runtime_api.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "tests/simulated/machine.h"
#include "tests/simulated/side_queue.h"

struct CUstream_st {
  std::shared_ptr<plimsoll::simulated::SideQueue> side;  // Null for the main stream.
};

namespace plimsoll::simulated {

struct Work {
  enum Kind { kOwnKernel, kLibraryKernel, kCopy };
  Kind kind = kCopy;
  // Does what it can without waiting, and says whether it has finished. It can then run again.
  std::function<bool()> advance;
};

struct Capture {
  std::vector<Work> nodes;
  // What libraries keep for as long as the graph, or one that was made from it, is not destroyed.
  std::vector<std::shared_ptr<void>> retained;
  bool is_invalid = false;
};

class CardStream {
 public:
  // Held during every call of a stand-in, except while it waits.
  using Lock = std::unique_lock<std::mutex>;

  static CardStream& Get();

  Lock Enter() { return Lock(mutex_); }

  // Makes the card current in this thread, and creates the context the first time.
  cudaError_t Select(int card);
  // Whether a call may go on: the context has had no fault, and is the thread's current one.
  cudaError_t Admit(std::string_view call);
  int card() const { return card_; }
  const CardModel& model() const { return *TheMachine().cards[card_]; }

  void Queue(Work work);
  // In front of the last work that was queued, if that has not run.
  void JumpQueue(Work work);
  bool LastIsOwnKernel() const { return last_is_own_kernel_; }
  int64_t queued() const { return queued_; }

  // Whether the first `count` items that were ever queued have finished, after running what can.
  bool Advance(int64_t count);
  // Refuses a wait during a capture, and one of more than `most_seconds`, where that is set.
  cudaError_t Await(Lock& lock, std::string_view call, int64_t count, int most_seconds = 0);

  // Its transfers go on while the host does other things, as a peer may be waiting for them.
  std::shared_ptr<SideQueue> NewSideQueue();
  void PumpSideQueues();
  // Makes this stream wait for the first `count` transfers of `side`.
  void Follow(const std::shared_ptr<SideQueue>& side, int64_t count);
  // For the calls that wait for the whole card.
  void FollowSideQueues();

  void BeginCapture();
  std::optional<Capture> EndCapture();
  // Null outside a capture.
  Capture* capture() { return capture_ ? &*capture_ : nullptr; }

  // Drops what is queued. Every later call fails.
  void Fault(cudaError_t error) { fault_ = error; }
  cudaError_t fault() const { return fault_; }

  // A process may turn to another card once it has closed its streams.
  int open_streams = 0;

 private:
  int64_t finished() const { return queued_ - std::ssize(queue_); }

  std::mutex mutex_;
  std::vector<std::weak_ptr<SideQueue>> sides_;
  int card_ = -1;
  std::map<int, Charge> contexts_;
  cudaError_t fault_ = cudaSuccess;
  std::deque<Work> queue_;
  int64_t queued_ = 0;
  bool last_is_own_kernel_ = false;
  std::optional<Capture> capture_;
};

// For work that never has to wait.
template <typename Function>
Work AtOnce(Work::Kind kind, Function function) {
  return {kind, [function] {
            function();
            return true;
          }};
}

}  // namespace plimsoll::simulated

#endif  // PLIMSOLL_TESTS_SIMULATED_CARD_STREAM_H_
