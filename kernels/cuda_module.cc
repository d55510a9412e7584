#include "kernels/cuda_module.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/nvidia_version.h"
#include "base/status.h"
#include "kernels/cuda/module_entry.h"

namespace plimsoll {
namespace {

constexpr char kModuleFile[] = "libplimsoll_cuda.so";
constexpr int kCudaMajors[] = {13, 12};  // The preferred first.
constexpr int kOldestCard = 60;
constexpr int kOldestCardOfCuda13 = 75;

// CUresult values, as this file is built without CUDA's headers.
constexpr int kCudaStubLibrary = 34;
constexpr int kCudaNoDevice = 100;
constexpr int kCudaSystemNotReady = 802;
// CUdevice_attribute values.
constexpr int kComputeCapabilityMajor = 75;
constexpr int kComputeCapabilityMinor = 76;

template <typename Function>
Function* Find(void* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

// The library stays loaded: the driver starts threads of its own.
void* DriverLibrary() { return dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL); }

struct Card {
  std::string name;
  int capability = 0;  // 86 for sm_86.
};

// Asks the driver, which unlike the runtime can describe a card that the build cannot run on.
Card AskForCard(int ordinal) {
  void* library = DriverLibrary();
  int card = 0, major = 0, minor = 0;
  char name[256] = "";
  Find<int(int*, int)>(library, "cuDeviceGet")(&card, ordinal);
  Find<int(char*, int, int)>(library, "cuDeviceGetName")(name, sizeof(name), card);
  const auto attribute = Find<int(int*, int, int)>(library, "cuDeviceGetAttribute");
  attribute(&major, kComputeCapabilityMajor, card);
  attribute(&minor, kComputeCapabilityMinor, card);
  return {name, 10 * major + minor};
}

absl::Status NoCodeFor(const Card& card, const CudaBuild& build) {
  const char* toolkit =
      card.capability < kOldestCardOfCuda13 && build.cuda_version >= 13000 ? "under CUDA 12 "
      : card.capability >= 100 && build.cuda_version < 12080 ? "under CUDA 12.8 or newer "
                                                             : "";
  return FailedPrecondition(
      "{} is an sm_{} card, and this build has code for {} (CUDA {}); {}", card.name,
      card.capability, build.architectures, CudaVersionName(build.cuda_version),
      card.capability < kOldestCard
          ? "Plimsoll needs sm_60 or newer, so leave this card out with --devices"
          : fmt::format("build again {}with -DPLIMSOLL_CUDA_ARCHITECTURES={}", toolkit,
                        card.capability));
}

// A launch reports its failure at some later call, so make that call now.
absl::Status LaunchTestKernel(Backend& backend) {
  ASSIGN_OR_RETURN(const DeviceBuffer buffer, backend.Allocate(kDeviceAlignment));
  backend.ReadThrough(buffer.get(), kDeviceAlignment);
  return backend.Synchronize();
}

// A module stays loaded too, and with it cuBLAS, which takes about 100 MB of RAM.
void* LoadModule(const std::filesystem::path& path) {
  return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
}

CudaBuild Describe(void* module) {
  CudaBuild build;
  Find<decltype(PlimsollDescribeCudaBuild)>(module, "PlimsollDescribeCudaBuild")(build);
  return build;
}

struct ModuleFile {
  std::filesystem::path path;
  int cuda_major = 0;
};

// A module's real name ends in its toolkit's major version, which spares a process that opens no
// card from loading it. One under another name is loaded and asked.
int CudaMajorOf(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path name = std::filesystem::canonical(path, error).filename();
  for (const int major : kCudaMajors) {
    if (name == fmt::format("{}.{}", kModuleFile, major)) return major;
  }
  void* module = LoadModule(path);
  // Opening a card will say why it does not load.
  return module != nullptr ? Describe(module).cuda_version / 1000 : std::ranges::min(kCudaMajors);
}

// The preferred first. A build has libplimsoll_cuda.so, and a wheel has libplimsoll_cuda.so.MAJOR
// for each of its toolkits.
std::vector<ModuleFile> FindModules() {
  std::error_code error;
  const auto own = std::filesystem::read_symlink("/proc/self/exe", error).parent_path();
  std::vector<ModuleFile> files;
  for (const auto& folder : {own, (own / "../lib/plimsoll").lexically_normal()}) {
    const std::filesystem::path only = folder / kModuleFile;
    if (std::filesystem::exists(only, error)) return {{only, CudaMajorOf(only)}};
    for (const int major : kCudaMajors) {
      const std::filesystem::path path = fmt::format("{}.{}", only.string(), major);
      if (std::filesystem::exists(path, error)) files.push_back({path, major});
    }
    if (!files.empty()) break;
  }
  return files;
}

// The first module that the driver runs, whose libraries are installed, and that has code for the
// card. If none lists the card, the runtime has the last word on the oldest toolkit's.
absl::StatusOr<void*> ChooseModule(const CudaDriver& driver, const Card& card) {
  std::vector<ModuleFile> files = FindModules();
  std::erase_if(files, [&](const ModuleFile& file) {
    return !CheckCudaDriver(driver, file.cuda_major).ok();
  });
  if (files.size() > 1 && card.capability < kOldestCardOfCuda13) files.erase(files.begin());

  void* loaded = nullptr;
  std::vector<std::string> failures;
  for (const ModuleFile& file : files) {
    if (void* module = LoadModule(file.path)) {
      if (HasCodeFor(Describe(module).architectures, card.capability)) return module;
      loaded = module;
    } else {
      failures.push_back(fmt::format(
          "cannot load {0}: {1}; install cuBLAS and NCCL for CUDA {2} (the wheel's extra [cuda{2}] "
          "has them), or add their folder to LD_LIBRARY_PATH",
          file.path.string(), dlerror(), file.cuda_major));
    }
  }
  if (loaded != nullptr && failures.empty()) return loaded;
  return absl::FailedPreconditionError(absl::StrJoin(failures, "; and "));
}

}  // namespace

int BuildCudaMajor() {
  const std::vector<ModuleFile> files = FindModules();
  return files.empty() ? 0 : files.back().cuda_major;
}

bool HasCodeFor(std::string_view architectures, int capability) {
  int newest = 0;
  for (const absl::string_view name : absl::StrSplit(std::string(architectures), ", ")) {
    int built = 0;
    if (!absl::SimpleAtoi(absl::StripPrefix(name, "sm_"), &built)) continue;
    if (built / 10 == capability / 10 && built <= capability) return true;
    newest = std::max(newest, built);
  }
  return newest != 0 && newest <= capability;
}

absl::StatusOr<CudaDriver> AskCudaDriver() {
  CudaDriver driver;
  void* library = DriverLibrary();
  if (library == nullptr) return driver;
  int result = Find<int(unsigned)>(library, "cuInit")(0);
  if (result == kCudaNoDevice || result == kCudaStubLibrary) return driver;
  if (result == 0) result = Find<int(int*)>(library, "cuDeviceGetCount")(&driver.cards);
  if (result == 0) result = Find<int(int*)>(library, "cuDriverGetVersion")(&driver.cuda_version);
  if (result == 0) return driver;

  const char* reason = nullptr;
  Find<int(int, const char**)>(library, "cuGetErrorString")(result, &reason);
  return FailedPrecondition(
      "the NVIDIA driver does not start: {} (error {}); {}, or pass --devices cpu",
      reason != nullptr ? reason : "no reason given", result,
      result == kCudaSystemNotReady
          ? "a host with NVSwitch needs nvidia-fabricmanager running, of the driver's own version"
          : "check nvidia-smi and reboot if the driver was updated");
}

absl::Status CheckCudaDriver(const CudaDriver& driver, int build_cuda_major) {
  if (driver.cards == 0) return absl::OkStatus();
  if (build_cuda_major == 0) {
    return FailedPrecondition(
        "this host has an NVIDIA card, but this build has no CUDA support; install a build that "
        "has (./dev build -DPLIMSOLL_CUDA=ON makes one), or pass --devices cpu");
  }
  if (driver.cuda_version / 1000 < build_cuda_major) {
    return FailedPrecondition(
        "the NVIDIA driver runs CUDA {} at most, and this build uses CUDA {}; install driver {} "
        "or newer, {}or pass --devices cpu",
        CudaVersionName(driver.cuda_version), build_cuda_major, build_cuda_major == 12 ? 525 : 580,
        driver.cuda_version >= 12000 ? "build again under CUDA 12, " : "");
  }
  return absl::OkStatus();
}

absl::StatusOr<int> CountCudaDevices() {
  ASSIGN_OR_RETURN(const CudaDriver driver, AskCudaDriver());
  if (driver.cards > 0) RETURN_IF_ERROR(CheckCudaDriver(driver, BuildCudaMajor()));
  return driver.cards;
}

absl::StatusOr<std::unique_ptr<Backend>> CreateCudaBackend(int ordinal) {
  ASSIGN_OR_RETURN(const int cards, CountCudaDevices());
  if (ordinal < 0 || ordinal >= cards) {
    return NotFound(
        "there is no cuda:{}: the NVIDIA driver shows {} card{}; check nvidia-smi and "
        "CUDA_VISIBLE_DEVICES",
        ordinal, cards, cards == 1 ? "" : "s");
  }
  ASSIGN_OR_RETURN(const CudaDriver driver, AskCudaDriver());
  const Card card = AskForCard(ordinal);
  ASSIGN_OR_RETURN(void* module, ChooseModule(driver, card));
  absl::StatusOr<std::unique_ptr<Backend>> backend;
  Find<decltype(PlimsollCreateCudaBackend)>(module, "PlimsollCreateCudaBackend")(ordinal, backend);
  absl::Status status = backend.ok() ? LaunchTestKernel(**backend) : backend.status();
  if (absl::IsUnimplemented(status)) status = NoCodeFor(card, Describe(module));
  RETURN_IF_ERROR(WithContext(status, fmt::format("cuda:{}", ordinal)));
  return backend;
}

}  // namespace plimsoll
