#include "tests/simulated/card_stream.h"

#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <thread>
#include <utility>

#include "base/arithmetic.h"
#include "fmt/core.h"

#ifdef PLIMSOLL_COVERAGE
extern "C" {
#include <gcov.h>
}
#endif

namespace plimsoll::simulated {
namespace {

// As in CUDA, a new thread starts with the first card.
thread_local int current_card = 0;

// Workers are killed, not ended, so the counts are written as they go, each process's apart.
void KeepWritingCoverage() {
#ifdef PLIMSOLL_COVERAGE
  const char* folder = std::getenv("SIMULATED_GPU_COVERAGE");
  if (folder == nullptr) return;
  setenv("GCOV_PREFIX", fmt::format("{}/{}", folder, getpid()).c_str(), /*replace=*/1);
  static auto* const writing = new std::mutex;
  std::atexit([] { writing->lock(); });  // The exit writes them too.
  std::thread([] {
    for (;; usleep(10'000)) {
      const std::lock_guard lock(*writing);
      __gcov_dump();
      __gcov_reset();
    }
  }).detach();
#endif
}

}  // namespace

CardStream& CardStream::Get() {
  static CardStream* const stream = (KeepWritingCoverage(), new CardStream);
  return *stream;
}

cudaError_t CardStream::Select(int card) {
  if (card < 0 || card >= std::ssize(TheMachine().cards)) return cudaErrorInvalidDevice;
  if (HasFault("busy")) return cudaErrorDevicesUnavailable;
  current_card = card;
  const int64_t context_bytes = TheMachine().cards[card]->context_mib * kMiB;
  if (!contexts_.try_emplace(card, card, context_bytes).first->second) {
    contexts_.erase(card);
    return cudaErrorMemoryAllocation;
  }
  if (open_streams == 0) card_ = card;
  return cudaSuccess;
}

cudaError_t CardStream::Admit(std::string_view call) {
  if (current_card == card_) return fault_;
  Refuse(fmt::format("{} with card {} current, in a process that uses card {}", call, current_card,
                     card_));
  return cudaErrorInvalidResourceHandle;
}

void CardStream::Queue(Work work) {
  last_is_own_kernel_ = work.kind == Work::kOwnKernel;
  if (capture_) return capture_->nodes.push_back(std::move(work));
  queue_.push_back(std::move(work));
  ++queued_;
}

void CardStream::JumpQueue(Work work) {
  Queue(std::move(work));
  const auto swap_last_two = [](auto& all) {
    if (all.size() >= 2) std::swap(all.end()[-1], all.end()[-2]);
  };
  capture_ ? swap_last_two(capture_->nodes) : swap_last_two(queue_);
}

bool CardStream::Advance(int64_t count) {
  for (PumpSideQueues(); finished() < count; queue_.pop_front(), PumpSideQueues()) {
    if (fault_ == cudaSuccess && !queue_.front().advance()) return false;
  }
  return true;
}

std::shared_ptr<SideQueue> CardStream::NewSideQueue() {
  if (sides_.empty()) {
    std::thread([this] {
      for (;; usleep(5000)) {
        const Lock lock = Enter();
        PumpSideQueues();
      }
    }).detach();
  }
  auto side = std::make_shared<SideQueue>();
  sides_.push_back(side);
  return side;
}

void CardStream::PumpSideQueues() {
  for (const std::weak_ptr<SideQueue>& held : sides_) {
    if (const auto side = held.lock(); side && fault_ == cudaSuccess) side->Pump(finished());
  }
}

void CardStream::Follow(const std::shared_ptr<SideQueue>& side, int64_t count) {
  Queue({Work::kCopy, [=, this] { return side->Finish(count, finished()); }});
}

void CardStream::FollowSideQueues() {
  for (const std::weak_ptr<SideQueue>& held : sides_) {
    if (const auto side = held.lock()) Follow(side, side->queued());
  }
}

cudaError_t CardStream::Await(Lock& lock, std::string_view call, int64_t count, int most_seconds) {
  if (capture_) {
    Refuse(fmt::format("{} waits during a capture", call));
    capture_->is_invalid = true;
    return cudaErrorStreamCaptureUnsupported;
  }
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(most_seconds);
  while (!Advance(count)) {
    if (most_seconds > 0 && std::chrono::steady_clock::now() > deadline) {
      Refuse(fmt::format("{} would wait for ever for a collective", call));
      std::abort();
    }
    lock.unlock();
    usleep(200);
    lock.lock();
  }
  return fault_;
}

void CardStream::BeginCapture() {
  capture_.emplace();
  last_is_own_kernel_ = false;
}

std::optional<Capture> CardStream::EndCapture() {
  last_is_own_kernel_ = false;
  return std::exchange(capture_, std::nullopt);
}

}  // namespace plimsoll::simulated
