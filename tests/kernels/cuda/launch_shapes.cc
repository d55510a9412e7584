// Prints the blocks that each kernel is launched with, for tests/kernels/sass/launches.py.
//
//   launch_shapes ARCHITECTURE SHARED_BYTES_PER_BLOCK
//
// A line is the offset of a kernel's entry in this executable, its threads and its shared bytes.
// The launches are those of the first-run check, which takes every path. None of them runs.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <set>
#include <string>

#include "base/status.h"
#include "kernels/check/cases.h"
#include "tests/kernels/cuda/emulated_backend.h"

namespace plimsoll {
namespace {

absl::Status PrintLaunches(const cuda::DeviceLimits& limits) {
  std::set<std::string> lines;
  const auto note = [&](const cuda::Kernel& kernel, const cuda::LaunchShape& shape, const void*) {
    Dl_info place;
    if (dladdr(kernel.entry, &place) == 0) return;
    const auto offset =
        static_cast<const char*>(kernel.entry) - static_cast<char*>(place.dli_fbase);
    lines.insert(fmt::format("{} {} {}", offset, shape.threads, shape.shared_bytes));
  };
  ASSIGN_OR_RETURN(const auto backend, cuda::CreateWatchedBackend(limits, note));
  ASSIGN_OR_RETURN(const auto fixture, Fixture::Create(*backend));
  for (const KernelCase& test : CasesFor(EveryKernelUse())) {
    fixture->Reset();
    const Trial trial = test.prepare(*fixture);
    // Then again without each path that it took, so that the twins are launched too.
    PathSwitches& paths = *backend->paths() = {};
    trial.run();
    const PathSet taken = paths.taken;
    for (int path = 0; path < kKernelPaths; ++path) {
      paths = {.off = PathSet().set(path)};
      if (taken[path]) trial.run();
    }
    paths = {};
    RETURN_IF_ERROR(backend->Synchronize());
  }
  for (const std::string& line : lines) std::puts(line.c_str());
  return absl::OkStatus();
}

}  // namespace
}  // namespace plimsoll

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  constexpr int kMultiprocessors = 82, kL2Bytes = 6 << 20;
  const absl::Status status =
      plimsoll::PrintLaunches({std::stoi(argv[1]), kMultiprocessors, std::stoi(argv[2]), kL2Bytes});
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
