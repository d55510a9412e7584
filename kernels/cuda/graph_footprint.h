#ifndef PLIMSOLL_KERNELS_CUDA_GRAPH_FOOTPRINT_H_
#define PLIMSOLL_KERNELS_CUDA_GRAPH_FOOTPRINT_H_

// What the driver takes for the graphs of decode steps. The planner allows for it, and workers
// record no more than it says.
#include <cstdint>

#include "base/arithmetic.h"
#include "kernels/cuda/footprint.h"

namespace plimsoll::cuda {

// Drivers before 550, which run CUDA 12.3 at most, take far more for each kernel of a graph. 0 is
// a driver that is not known, and is taken for a newer one.
constexpr bool HasCostlyGraphs(int driver_cuda_version) {
  return driver_cuda_version > 0 && driver_cuda_version < 12040;
}

// From PyTorch's notes on CUDA graph trees, and NVIDIA's own figure for later drivers.
constexpr int64_t GraphBytesPerKernel(int driver_cuda_version) {
  return (HasCostlyGraphs(driver_cuda_version) ? 64 : 10) * kKiB;
}

inline constexpr int kMostGraphs = 20;

// The tokens of the step that each graph records: 1 to 8, multiples of 16 up to 128, and multiples
// of 32 up to 256. A step is padded to the next.
constexpr int GraphTokens(int graph) {
  return graph < 8 ? graph + 1 : graph < 16 ? 16 * (graph - 7) : 32 * (graph - 11);
}

// How many there are, if a step holds so many sequences at most. Past the first tier a layer has
// over twice the kernels, which is not worth an old driver's price.
constexpr int GraphCount(int driver_cuda_version, int sequences) {
  const int most = HasCostlyGraphs(driver_cuda_version) ? kMaxMatvecTokens : kMostGraphs;
  int graphs = 0;
  while (graphs < most && GraphTokens(graphs) <= sequences) ++graphs;
  return graphs;
}

// In one decode step of a Llama layer. A layer with more has that many times the graphs.
inline constexpr int kUsualLayerKernels = 6;

// Of all the graphs together. The counts are those of quantised weights, with one kernel to spare
// for head norms or experts. A layer that has more takes the rest from the warm-up's allowance.
// Each of a layer's two all-reduces is three kernels: it narrows, sums and widens.
constexpr int64_t GraphBytesPerLayer(int driver_cuda_version, int sequences,
                                     bool is_tensor_parallel) {
  int kernels = 0;
  for (int graph = GraphCount(driver_cuda_version, sequences); graph-- > 0;) {
    const int tokens = GraphTokens(graph);
    kernels +=
        (tokens <= kMaxMatvecTokens ? kUsualLayerKernels : 14) + (is_tensor_parallel ? 6 : 0);
  }
  return kernels * GraphBytesPerKernel(driver_cuda_version);
}

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_GRAPH_FOOTPRINT_H_
