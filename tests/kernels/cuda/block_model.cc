#include "tests/kernels/cuda/block_model.h"

#include <alloca.h>

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

namespace plimsoll::cuda::model {
namespace {

namespace context = boost::context;

constexpr int kLanes = 32;
constexpr int kMaxThreads = 1024;
constexpr int kMaxGridSide = 65535;  // Of y and z.
constexpr size_t kStackBytes = 128 << 10;
constexpr size_t kGuardBytes = 1024;
constexpr int kPoison = 0xff;  // NaN in every float type.

enum class State { kReady, kInWarpInstruction, kAtBarrier, kDone };

struct Copy {
  void* shared;
  const void* global;
  int64_t group;
};

struct Thread {
  context::fiber fiber;  // Runs one block after another.
  State state = State::kDone;
  WarpInstruction instruction = nullptr;
  bool awaited_prior_kernel = false;
  std::vector<Copy> copies;
  int64_t committed_groups = 0;
};

class Machine {
 public:
  void Run(const DeviceLimits& device_limits, const Kernel& launched, const LaunchShape& shape,
           const void* parameters, int lost_block);

  // Leaves the running thread in `state` until the scheduler makes it ready again.
  void Yield(State state) {
    running->state = state;
    RunNextLane();
  }

  DeviceLimits limits;
  Kernel kernel;
  std::vector<std::byte> shared;  // The block's, then kGuardBytes.
  Thread* running = nullptr;
  void* operands[kMaxThreads] = {};

 private:
  void RunBlock(const LaunchShape& shape);
  void RunWarp(int first_thread);
  // After the warp's last lane, the scheduler runs.
  void RunNextLane();
  context::fiber NewFiber(int thread);
  int InOrder(int index, int count) const { return backwards_ ? count - 1 - index : index; }

  const void* parameters_ = nullptr;
  bool backwards_ = false;
  int first_thread_ = 0;  // Of the warp that is running.
  int turn_ = 0;          // How many of its lanes have been resumed in this round.
  context::fiber scheduler_;
  // Where the running fiber, and the one before it, are kept while they do not run.
  context::fiber* own_slot_ = &scheduler_;
  context::fiber* last_slot_ = nullptr;
  std::vector<Thread> threads_{kMaxThreads};
};

constinit thread_local Machine* machine = nullptr;

void Machine::Run(const DeviceLimits& device_limits, const Kernel& launched,
                  const LaunchShape& shape, const void* parameters, int lost_block) {
  limits = device_limits;
  kernel = launched;
  parameters_ = parameters;
  const auto [x, y, z] = shape.blocks;
  if (std::min({x, y, z}) < 1 || std::max(y, z) > kMaxGridSide) Fail("its grid is out of range");
  if (shape.threads < 1 || shape.threads > kMaxThreads || shape.threads % kLanes != 0) {
    Fail("its block is not 1 to 32 whole warps");
  }
  if (shape.shared_bytes > limits.shared_bytes_per_block)
    Fail("it asks for too much shared memory");

  for (int i = 0; i < shape.threads; ++i) {
    if (!threads_[i].fiber) threads_[i].fiber = NewFiber(i);
  }
  blockDim = {static_cast<unsigned>(shape.threads), 1, 1};
  gridDim = {static_cast<unsigned>(x), static_cast<unsigned>(y), static_cast<unsigned>(z)};
  for (int i = 0; i < x * y * z; ++i) {
    const auto block = static_cast<unsigned>(InOrder(i, x * y * z));
    if (static_cast<int>(block) == lost_block) continue;
    blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
    RunBlock(shape);
  }
  // A period of three, so that a loop of two or four kernels sees each of them both ways.
  static thread_local int launches = 0;
  backwards_ = ++launches % 3 == 1;
}

context::fiber Machine::NewFiber(int thread) {
  return {std::allocator_arg, context::protected_fixedsize_stack(kStackBytes),
          [this, thread](context::fiber&& last) -> context::fiber {
            *last_slot_ = std::move(last);
            // Otherwise the lanes' stacks would all fall in the same few sets of the cache.
            *static_cast<volatile char*>(alloca(1 + thread % kLanes * 448)) = 0;
            for (;;) {
              reinterpret_cast<Entry>(const_cast<void*>(kernel.entry))(parameters_);
              Yield(State::kDone);
            }
          }};
}

// Straight from lane to lane, which is half the switches and keeps returns predictable.
void Machine::RunNextLane() {
  context::fiber* next = &scheduler_;
  if (turn_ < kLanes) {
    threadIdx.x = first_thread_ + InOrder(turn_++, kLanes);
    running = &threads_[threadIdx.x];
    next = &running->fiber;
  }
  last_slot_ = std::exchange(own_slot_, next);
  context::fiber last = std::move(*next).resume();
  *last_slot_ = std::move(last);
}

void Machine::RunBlock(const LaunchShape& shape) {
  shared.assign(shape.shared_bytes + kGuardBytes, std::byte{kPoison});
  const auto begin = threads_.begin(), end = begin + shape.threads;
  const auto count = [&](State state) {
    return std::count_if(begin, end, [=](const Thread& thread) { return thread.state == state; });
  };
  std::for_each(begin, end, [](Thread& thread) { thread.awaited_prior_kernel = false; });
  do {
    std::for_each(begin, end, [](Thread& thread) { thread.state = State::kReady; });
    const int warps = shape.threads / kLanes;
    for (int warp = 0; warp < warps; ++warp) RunWarp(InOrder(warp, warps) * kLanes);
  } while (count(State::kAtBarrier) == shape.threads);

  if (count(State::kDone) != shape.threads) Fail("only some threads reach a barrier");
  std::for_each(begin, end, [&](const Thread& thread) {
    if (shape.may_overlap && !thread.awaited_prior_kernel) Fail("it skips AwaitPriorKernel");
    if (!thread.copies.empty()) Fail("it ends with copies in flight");
  });
  if (std::count(shared.end() - kGuardBytes, shared.end(), std::byte{kPoison}) != kGuardBytes) {
    Fail("it writes past its shared memory");
  }
}

void Machine::RunWarp(int first_thread) {
  Thread* lanes = &threads_[first_thread];
  for (;;) {
    first_thread_ = first_thread;
    turn_ = 0;
    RunNextLane();
    const auto waiting =
        std::ranges::count(lanes, lanes + kLanes, State::kInWarpInstruction, &Thread::state);
    if (waiting == 0) return;
    for (int lane = 0; lane < kLanes; ++lane) {
      if (waiting != kLanes || lanes[lane].instruction != lanes[0].instruction) {
        Fail("only some lanes reach a warp-wide instruction");
      }
    }
    lanes[0].instruction(&operands[first_thread]);
  }
}

}  // namespace

void RunGrid(const DeviceLimits& limits, const Kernel& kernel, const LaunchShape& shape,
             const void* parameters, int lost_block) {
  static thread_local const auto owner = std::make_unique<Machine>();
  machine = owner.get();
  machine->Run(limits, kernel, shape, parameters, lost_block);
}

void Fail(const char* problem) {
  std::fprintf(stderr, "The %s kernel is wrong: %s (block %u, %u, %u; thread %u)\n",
               machine->kernel.name, problem, blockIdx.x, blockIdx.y, blockIdx.z, threadIdx.x);
  std::abort();
}

const DeviceLimits& Limits() { return machine->limits; }

void* Shared(size_t bytes) {
  RequireShared(machine->shared.data(), bytes);
  return machine->shared.data();
}

void RequireShared(const void* address, size_t bytes) {
  const auto* first = static_cast<const std::byte*>(address);
  const std::byte* begin = machine->shared.data();
  if (first < begin || first + bytes > begin + machine->shared.size() - kGuardBytes) {
    Fail("it uses an address outside its shared memory");
  }
}

void Barrier() { machine->Yield(State::kAtBarrier); }

void NoteAwaitedPriorKernel() { machine->running->awaited_prior_kernel = true; }

void RunInWarp(WarpInstruction instruction, void* operands) {
  machine->running->instruction = instruction;
  machine->operands[threadIdx.x] = operands;
  machine->Yield(State::kInWarpInstruction);
}

void StartCopy(void* shared, const void* global) {
  RequireShared(shared, 16);
  std::memset(shared, kPoison, 16);
  machine->running->copies.push_back({shared, global, machine->running->committed_groups});
}

void CommitCopies() { ++machine->running->committed_groups; }

void FinishCopies(int pending) {
  Thread& thread = *machine->running;
  std::erase_if(thread.copies, [&](const Copy& copy) {
    const bool is_due = copy.group < thread.committed_groups - pending;
    if (is_due) std::memcpy(copy.shared, copy.global, 16);
    return is_due;
  });
}

}  // namespace plimsoll::cuda::model
