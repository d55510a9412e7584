// What Plimsoll asks of NCCL.
#include <nccl.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "base/arithmetic.h"
#include "fmt/core.h"
#include "tests/simulated/card_memory.h"
#include "tests/simulated/collective.h"

struct ncclComm {
  std::shared_ptr<plimsoll::simulated::Rank> rank;
  std::unique_ptr<plimsoll::simulated::Charge> buffers;
  // Each graph that captured the communicator holds a copy.
  std::shared_ptr<int> in_graphs = std::make_shared<int>();
};

namespace plimsoll::simulated {
namespace {

constexpr int64_t kBytesPerChannel = 12 * kMiB;

struct NcclState {
  std::string last_error;
  std::optional<Charge> kernels;  // Kept once loaded, as is the stack that they need.
  int ids = 0;
  bool is_grouping = false;
  ncclComm* grouped_on = nullptr;
  cudaStream_t grouped_stream = nullptr;
  std::vector<Message> grouped;
};

NcclState& Nccl() {
  static auto* const state = new NcclState;
  return *state;
}

ncclResult_t Fail(ncclResult_t result, std::string detail) {
  Nccl().last_error = std::move(detail);
  return result;
}

ncclResult_t OutOfMemory() {
  return Fail(ncclUnhandledCudaError, "Failed to CUDA calloc 2097152 bytes");
}

ncclResult_t Misuse(const std::string& why) {
  Refuse(why);
  return Fail(ncclInvalidUsage, why);
}

// Each rank leaves a file that says where it is, and waits for the others'.
ncclResult_t Meet(const Rank& rank, int card) {
  const auto file_of = [&](int index) {
    return TheMachine().folder / fmt::format("{}-rank-{}", rank.id, index);
  };
  std::ofstream(file_of(rank.index))
      << std::string(absl::NullSafeStringView(std::getenv("NCCL_HOSTID"))) << '/' << card << '\n';
  std::set<std::string> places;
  for (int peer = 0; peer < rank.size;) {
    std::string place;
    if (std::ifstream file(file_of(peer)); !std::getline(file, place) || file.eof()) {
      usleep(1000);
      continue;
    }
    if (!places.insert(place).second) return Misuse("Duplicate GPU detected");
    ++peer;
  }
  return ncclSuccess;
}

void NoteMessages(const std::vector<Message>& messages, bool is_sum, int64_t ran_beside) {
  for (const Message& message : messages) {
    const char* kind = is_sum ? "sum" : message.is_send ? "send" : "receive";
    NoteTraffic(CardStream::Get().card(), kind, message.bytes, ran_beside);
  }
}

// An all-reduce has its type, and one message that stands for its memory.
ncclResult_t Enqueue(ncclComm& communicator, cudaStream_t handle, std::vector<Message> messages,
                     std::optional<ncclDataType_t> sum_of = {}) {
  CardStream& stream = CardStream::Get();
  const CardStream::Lock lock = stream.Enter();
  if (stream.Admit("an NCCL call") != cudaSuccess) {
    return Fail(ncclUnhandledCudaError, "Cuda failure 'an illegal memory access was encountered'");
  }
  if (Capture* capture = stream.capture()) {
    if (HasFault("nccl-capture")) return OutOfMemory();
    capture->retained.push_back(communicator.in_graphs);
    const int version = TheMachine().nccl_version;
    if (version >= 21900 && version < 22200 && stream.model().has_gpudirect &&
        absl::NullSafeStringView(std::getenv("NCCL_CUMEM_ENABLE")) != "0") {
      const auto work_list = std::make_shared<Charge>(stream.card(), 2 * kMiB);
      if (!*work_list) return OutOfMemory();
      capture->retained.push_back(work_list);
    }
  }
  std::vector<Borrowed> borrowed;
  for (Message& message : messages) {
    if (!handle->side) break;
    borrowed.push_back({message.data, !message.is_send, std::vector<std::byte>(message.bytes)});
    message.data = borrowed.back().copy.data();
  }
  const Work work = sum_of ? AllReduceWork(communicator.rank, messages[0].data, messages[0].bytes,
                                           sum_of == ncclBfloat16)
                           : ExchangeWork(communicator.rank, messages);
  const auto note = [=](int64_t ran_beside) {
    NoteMessages(messages, sum_of.has_value(), ran_beside);
  };
  if (handle->side) {
    handle->side->Queue(std::move(borrowed), work.advance, note);
    stream.PumpSideQueues();
  } else {
    stream.Queue({work.kind, [=] { return work.advance() && (note(0), true); }});
  }
  return ncclSuccess;
}

ncclResult_t AddToGroup(ncclComm* communicator, cudaStream_t stream, const Message& message) {
  if (!Nccl().is_grouping) return Misuse("a send or receive outside a group can deadlock");
  if (message.peer < 0 || message.peer >= communicator->rank->size) return Misuse("no such peer");
  if (!IsOnCard(message.data, message.bytes)) return Misuse("a message outside any allocation");
  Nccl().grouped_on = communicator;
  Nccl().grouped_stream = stream;
  Nccl().grouped.push_back(message);
  return ncclSuccess;
}

// Both ways to end a communicator wait for its graphs to be destroyed, and then for the stream.
ncclResult_t EndCommunicator(ncclComm* handle, bool aborts) {
  CardStream& stream = CardStream::Get();
  CardStream::Lock lock = stream.Enter();
  const std::unique_ptr<ncclComm> communicator(handle);
  const char* call = aborts ? "ncclCommAbort" : "ncclCommDestroy";
  stream.Admit(call);
  communicator->rank->is_aborted = aborts;
  if (communicator->in_graphs.use_count() > 1) {
    return Misuse(fmt::format("{} would wait for ever for a graph to be destroyed", call));
  }
  stream.FollowSideQueues();
  stream.Await(lock, call, stream.queued(), /*most_seconds=*/2);
  return ncclSuccess;
}

}  // namespace

extern "C" {

const char* ncclGetLastError(ncclComm_t /*communicator*/) { return Nccl().last_error.c_str(); }

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclUnhandledCudaError ? "unhandled cuda error"
         : result == ncclSystemError      ? "unhandled system error"
         : result == ncclRemoteError      ? "remote process exited or there was a network error"
                                          : "invalid usage";
}

ncclResult_t ncclGetVersion(int* version) {
  *version = TheMachine().nccl_version;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  fmt::format("nccl-{}-{}", getpid(), ++Nccl().ids).copy(id->internal, sizeof(id->internal) - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int size, ncclUniqueId id, int index,
                                    ncclConfig_t* config) {
  if (HasFault("nccl-for-cuda-13")) {
    return Fail(ncclUnhandledCudaError,
                "Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'");
  }
  if (HasFault("full-shm")) {
    return Fail(ncclSystemError, "Error while creating shared memory segment /dev/shm/nccl-a1b2c3");
  }
  if (HasFault("nccl-cuda")) return Fail(ncclUnhandledCudaError, "Cuda failure 'unknown error'");
  CardStream& stream = CardStream::Get();
  if (stream.Admit(__func__) != cudaSuccess) return ncclUnhandledCudaError;
  const CardModel& card = stream.model();
  // The driver keeps, for every resident thread, what a stack has over the usual 1 KiB.
  const int64_t stack_bytes = int64_t{card.nccl_stack_bytes - 1024} * card.multiprocessors *
                              card.threads_per_multiprocessor;
  std::optional<Charge>& kernels = Nccl().kernels;
  if (!kernels || !*kernels)
    kernels.emplace(stream.card(), card.nccl_code_mib * kMiB + stack_bytes);
  // Only NVSwitch has a use for many channels.
  const int useful_channels = card.capability == 90 ? 24 : 4;
  int channels = config->maxCTAs > 0 ? std::min(config->maxCTAs, useful_channels) : useful_channels;
  if (HasFault("eight-channels")) channels = 8;
  auto communicator = std::make_unique<ncclComm>(
      ncclComm{std::make_shared<Rank>(id.internal, index, size),
               std::make_unique<Charge>(stream.card(), channels * kBytesPerChannel)});
  if (!*kernels || !*communicator->buffers) return OutOfMemory();
  if (const ncclResult_t met = Meet(*communicator->rank, stream.card())) return met;
  *handle = communicator.release();
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) { return EndCommunicator(handle, false); }
ncclResult_t ncclCommAbort(ncclComm_t handle) { return EndCommunicator(handle, true); }

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* error) {
  *error = communicator->rank->async_error;
  if (*error != ncclSuccess) Nccl().last_error = "Connection reset by peer";
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t values, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
  if ((type != ncclFloat32 && type != ncclBfloat16) || operation != ncclSum || in != out) {
    return Misuse("a reduction of an unknown kind");
  }
  const auto bytes = static_cast<int64_t>(values * (type == ncclFloat32 ? 4 : 2));
  if (!IsOnCard(out, bytes)) return Misuse("a reduction outside any allocation");
  return Enqueue(*communicator, stream, {{false, 0, static_cast<std::byte*>(out), bytes}}, type);
}

ncclResult_t ncclGroupStart() {
  Nccl().is_grouping = true;
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* data, size_t bytes, ncclDataType_t /*type*/, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return AddToGroup(
      communicator, stream,
      {true, peer, static_cast<std::byte*>(const_cast<void*>(data)), static_cast<int64_t>(bytes)});
}

ncclResult_t ncclRecv(void* data, size_t bytes, ncclDataType_t /*type*/, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return AddToGroup(communicator, stream,
                    {false, peer, static_cast<std::byte*>(data), static_cast<int64_t>(bytes)});
}

ncclResult_t ncclGroupEnd() {
  Nccl().is_grouping = false;
  const std::vector<Message> messages = std::exchange(Nccl().grouped, {});
  if (messages.empty()) return ncclSuccess;
  return Enqueue(*Nccl().grouped_on, Nccl().grouped_stream, messages);
}

}  // extern "C"
}  // namespace plimsoll::simulated
