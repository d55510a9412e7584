#include "kernels/cuda_module.h"

#include <dlfcn.h>

#include <filesystem>
#include <string>

#include "base/status.h"
#include "kernels/cuda/module_entry.h"

namespace plimsoll {
namespace {

constexpr int kBuildCudaMajor = PLIMSOLL_CUDA_MAJOR;  // 0 in a build without CUDA.
constexpr char kModuleFile[] = "libplimsoll_cuda.so";

// CUresult values, as this file is built without CUDA's headers.
constexpr int kCudaStubLibrary = 34;
constexpr int kCudaNoDevice = 100;
// CUdevice_attribute values.
constexpr int kComputeCapabilityMajor = 75;
constexpr int kComputeCapabilityMinor = 76;

template <typename Function>
Function* Find(void* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

// The library stays loaded: the driver starts threads of its own.
void* DriverLibrary() { return dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL); }

// Asks the driver, which unlike the runtime can describe a card that the build cannot run on.
absl::Status NoCodeFor(int ordinal, const CudaBuild& build) {
  void* library = DriverLibrary();
  int card = 0, major = 0, minor = 0;
  char name[256] = "";
  Find<int(int*, int)>(library, "cuDeviceGet")(&card, ordinal);
  Find<int(char*, int, int)>(library, "cuDeviceGetName")(name, sizeof(name), card);
  const auto attribute = Find<int(int*, int, int)>(library, "cuDeviceGetAttribute");
  attribute(&major, kComputeCapabilityMajor, card);
  attribute(&minor, kComputeCapabilityMinor, card);
  const int capability = 10 * major + minor;
  const char* toolkit = capability < 75 && build.cuda_version >= 13000 ? "under CUDA 12 "
                        : capability >= 100 && build.cuda_version < 12080
                            ? "under CUDA 12.8 or newer "
                            : "";
  return FailedPrecondition(
      "{} is an sm_{} card, and this build has code for {} (CUDA {}.{}); {}", name, capability,
      build.architectures, build.cuda_version / 1000, build.cuda_version % 1000 / 10,
      capability < 60 ? "Plimsoll needs sm_60 or newer, so leave this card out with --devices"
                      : fmt::format("build again {}with -DPLIMSOLL_CUDA_ARCHITECTURES={}", toolkit,
                                    capability));
}

// A launch reports its failure at some later call, so make that call now.
absl::Status LaunchTestKernel(Backend& backend) {
  ASSIGN_OR_RETURN(const DeviceBuffer buffer, backend.Allocate(kDeviceAlignment));
  backend.ReadThrough(buffer.get(), kDeviceAlignment);
  return backend.Synchronize();
}

absl::StatusOr<void*> LoadModule() {
  std::error_code error;
  const auto folder = std::filesystem::read_symlink("/proc/self/exe", error).parent_path();
  const auto installed = (folder / "../lib/plimsoll").lexically_normal();
  for (const std::filesystem::path& path : {folder / kModuleFile, installed / kModuleFile}) {
    if (!std::filesystem::exists(path, error)) continue;
    if (void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return module;
    return FailedPrecondition(
        "cannot load {}: {}; install cuBLAS and NCCL for CUDA {}, or add their folder to "
        "LD_LIBRARY_PATH",
        path.string(), dlerror(), kBuildCudaMajor);
  }
  return FailedPrecondition("{} is in neither {} nor {}; build or install all of Plimsoll again",
                            kModuleFile, folder.string(), installed.string());
}

}  // namespace

int BuildCudaMajor() { return kBuildCudaMajor; }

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
      "the NVIDIA driver does not start: {} (error {}); check nvidia-smi and reboot if the driver "
      "was updated, or pass --devices cpu",
      reason != nullptr ? reason : "no reason given", result);
}

absl::Status CheckCudaDriver(const CudaDriver& driver, int build_cuda_major) {
  if (driver.cards == 0) return absl::OkStatus();
  if (build_cuda_major == 0) {
    return FailedPrecondition(
        "this host has an NVIDIA card, but this build has no CUDA support; install CUDA 12 or 13 "
        "and NCCL and build again with -DPLIMSOLL_CUDA=ON, or pass --devices cpu");
  }
  if (driver.cuda_version / 1000 < build_cuda_major) {
    return FailedPrecondition(
        "the NVIDIA driver runs CUDA {}.{} at most, and this build uses CUDA {}; install driver {} "
        "or newer, {}or pass --devices cpu",
        driver.cuda_version / 1000, driver.cuda_version % 1000 / 10, build_cuda_major,
        build_cuda_major == 12 ? 525 : 580,
        driver.cuda_version >= 12000 ? "build again under CUDA 12, " : "");
  }
  return absl::OkStatus();
}

absl::StatusOr<int> CountCudaDevices() {
  ASSIGN_OR_RETURN(const CudaDriver driver, AskCudaDriver());
  RETURN_IF_ERROR(CheckCudaDriver(driver, kBuildCudaMajor));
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
  ASSIGN_OR_RETURN(void* module, LoadModule());
  absl::StatusOr<std::unique_ptr<Backend>> backend;
  Find<decltype(PlimsollCreateCudaBackend)>(module, "PlimsollCreateCudaBackend")(ordinal, backend);
  absl::Status status = backend.ok() ? LaunchTestKernel(**backend) : backend.status();
  if (absl::IsUnimplemented(status)) {
    CudaBuild build;
    Find<decltype(PlimsollDescribeCudaBuild)>(module, "PlimsollDescribeCudaBuild")(build);
    status = NoCodeFor(ordinal, build);
  }
  RETURN_IF_ERROR(WithContext(status, fmt::format("cuda:{}", ordinal)));
  return backend;
}

}  // namespace plimsoll
