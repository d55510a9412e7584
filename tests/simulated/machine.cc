#include "tests/simulated/machine.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <utility>

#include "absl/strings/string_view.h"
#include "base/arithmetic.h"
#include "fmt/core.h"

namespace plimsoll::simulated {
namespace {

namespace fs = std::filesystem;

// The limits are NVIDIA's. The contexts' sizes are typical of reports, and NCCL's figures are from
// the code in 2.28.9, with the T4's standing in for the P40's and the 3090's for the 4060 Ti's.
constexpr CardModel kCardModels[] = {
    {"p40", "Tesla P40", 61, 30, 2048, 48 << 10, 3, 3615000, 384, 24576, 130, 150, 44, 1072, true},
    {"t4", "Tesla T4", 75, 40, 1024, 64 << 10, 4, 5001000, 256, 15360, 430, 110, 44, 1072, true},
    {"3090", "NVIDIA GeForce RTX 3090", 86, 82, 1536, 99 << 10, 6, 9751000, 384, 24576, 450, 260,
     43, 1504, false},
    {"4060ti", "NVIDIA GeForce RTX 4060 Ti", 89, 34, 1536, 99 << 10, 32, 9001000, 128, 16380, 430,
     130, 43, 1504, false},
    {"h100", "NVIDIA H100 80GB HBM3", 90, 132, 2048, 227 << 10, 50, 2619000, 5120, 81559, 620, 530,
     95, 1976, true}};

// The first driver of each CUDA version.
constexpr std::pair<int, int> kCudaOfDriver[] = {{580, 13000}, {575, 12090}, {570, 12080},
                                                 {560, 12060}, {550, 12040}, {545, 12030},
                                                 {535, 12020}, {525, 12000}, {0, 11080}};

Machine ReadMachine() {
  Machine machine{.folder =
                      std::string(absl::NullSafeStringView(std::getenv("SIMULATED_GPU_FOLDER")))};
  std::istringstream description{
      std::string(absl::NullSafeStringView(std::getenv("SIMULATED_GPU")))};
  description >> machine.driver >> machine.nccl_version;
  machine.driver_cuda_version = std::ranges::find_if(kCudaOfDriver, [&](const auto& row) {
                                  return row.first <= machine.driver;
                                })->second;
  machine.runtime_version = machine.driver >= 580 ? 13000 : 12090;
  for (std::string key; description >> key;) {
    for (const CardModel& model : kCardModels) {
      if (model.key != key) continue;
      machine.cards.push_back(&model);
      if (model.capability < 75) machine.runtime_version = 12090;
    }
  }
  return machine;
}

fs::path FaultFile(std::string_view name) { return TheMachine().folder / "faults" / name; }

// Each process that uses a card has a file here, named by its id, whose size is what it holds. The
// test's own file stands for other programs.
fs::path LedgerOf(int card) { return TheMachine().folder / fmt::format("card{}", card); }

bool IsAlive(const std::string& pid) {
  std::string stat;
  std::getline(std::ifstream("/proc/" + pid + "/stat"), stat);
  return !stat.empty() && stat[stat.rfind(')') + 2] != 'Z';
}

void AddToLedger(int card, int64_t bytes) {
  const fs::path own = LedgerOf(card) / std::to_string(getpid());
  std::ofstream(own, std::ios::app).close();
  std::error_code error;  // The folder may go before a process that was killed with the test does.
  fs::resize_file(own, fs::file_size(own, error) + bytes, error);
}

}  // namespace

// Never destroyed, since a process's last charges are given back as it exits.
const Machine& TheMachine() {
  static const Machine* const machine = new Machine(ReadMachine());
  return *machine;
}

std::string UuidOf(int card) { return std::string(15, '\x5a') + static_cast<char>(card); }

bool HasFault(std::string_view name) { return access(FaultFile(name).c_str(), F_OK) == 0; }

bool TakeFault(std::string_view name) { return unlink(FaultFile(name).c_str()) == 0; }

void Refuse(std::string_view why) {
  fmt::print(stderr, "The simulated GPU refuses: {}\n", why);
  std::ofstream(TheMachine().folder / "refusals", std::ios::app) << why << '\n';
}

void NoteTraffic(int card, std::string_view kind, int64_t bytes, int64_t ran_beside) {
  const auto path = TheMachine().folder / "traffic";
  if (!std::filesystem::exists(path)) return;
  std::ofstream(path, std::ios::app) << fmt::format("{} {} {} {}\n", card, kind, bytes, ran_beside);
}

int64_t FreeBytes(int card) {
  const CardModel& model = *TheMachine().cards[card];
  int64_t bytes = (model.memory_mib - model.driver_mib) * kMiB;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(LedgerOf(card), error)) {
    if (IsAlive(entry.path().filename())) bytes -= static_cast<int64_t>(entry.file_size(error));
  }
  return bytes;
}

Charge::Charge(int card, int64_t bytes)
    : card_(card), bytes_(bytes), is_held_(bytes <= FreeBytes(card)) {
  if (is_held_) AddToLedger(card_, bytes_);
}

Charge::~Charge() {
  if (is_held_) AddToLedger(card_, -bytes_);
}

}  // namespace plimsoll::simulated
