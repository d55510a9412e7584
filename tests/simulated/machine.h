#ifndef PLIMSOLL_TESTS_SIMULATED_MACHINE_H_
#define PLIMSOLL_TESTS_SIMULATED_MACHINE_H_

// The simulated host: its cards, driver and NCCL, as tests/support/simulated_host.py describes them
// in the environment. What its processes share lies in a folder.
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll::simulated {

struct CardModel {
  const char* key;
  const char* name;
  int capability;
  int multiprocessors;
  int threads_per_multiprocessor;
  int shared_bytes_per_block;  // With the opt-in.
  int l2_mib;
  int memory_khz;
  int bus_bits;
  int memory_mib;   // As nvidia-smi reports it.
  int driver_mib;   // Of that, what no process can have.
  int context_mib;  // Without cuBLAS.
  int nccl_code_mib;
  int nccl_stack_bytes;  // Of its largest kernel.
  bool has_gpudirect;
};

struct Machine {
  std::filesystem::path folder;
  std::vector<const CardModel*> cards;
  int driver = 0;               // 535
  int driver_cuda_version = 0;  // 12020
  int runtime_version = 0;      // Of the newest toolkit that suits the driver and the cards.
  int nccl_version = 0;
};

const Machine& TheMachine();

// Sixteen bytes.
std::string UuidOf(int card);

// Whether a test has injected the fault. docs/internals/simulated-gpu.md lists them.
bool HasFault(std::string_view name);
// The same, for a fault that strikes once.
bool TakeFault(std::string_view name);

// Notes a call that the manuals forbid, which fails the test even if Plimsoll gets round the error.
void Refuse(std::string_view why);

// Adds a line to the file `traffic`, if a test has made that.
void NoteTraffic(int card, std::string_view kind, int64_t bytes, int64_t ran_beside = 0);

// After all the living processes have had theirs.
int64_t FreeBytes(int card);

// Some of a card's memory, held by this process.
class Charge {
 public:
  // Holds nothing if the card has too little free.
  Charge(int card, int64_t bytes);
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge();

  explicit operator bool() const { return is_held_; }

 private:
  const int card_;
  const int64_t bytes_;
  const bool is_held_;
};

}  // namespace plimsoll::simulated

#endif  // PLIMSOLL_TESTS_SIMULATED_MACHINE_H_
