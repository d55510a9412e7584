// The gated delta rule in one kernel: convolution, norms, recurrence and output gate. A block takes
// one value head of one run, and each thread keeps one column of its state in registers from the
// run's first token to its last. Prompts take the chunked form of the recurrence. With a chunk of
// one token that is the plain form, which decoding uses and which is the chunked one's twin.
#include <algorithm>

#include "kernels/cuda/common/kernel.cuh"
#include "kernels/cuda/footprint.h"
#include "kernels/cuda/launchers.h"

namespace plimsoll::cuda {
namespace {

constexpr int kThreads = kMaxDeltaHeadDim;
constexpr int kWarps = kThreads / kWarpLanes;
constexpr int kPromptChunk = 16;

struct DeltaParameters {
  static constexpr char kName[] = "delta_net";
  DeltaNetArgs args;
  int first_run;
  uint32_t* counters;  // [runs of this launch, key_heads]
};

// Heads are padded with zeros. The 4 floats after them spread the rows over the banks.
template <int kChunk>
struct alignas(16) DeltaShared {
  using Rows = float[kChunk][kThreads + 4];

  Rows queries, keys;
  Rows deltas;  // The values, until each is replaced.
  Rows results;
  // [t][s], for s <= t: what is left at token t of that which token s wrote, and that times the
  // product of key s with key t and with query t.
  float kept[kChunk][kChunk], by_key[kChunk][kChunk], by_query[kChunk][kChunk];
  float kept_of_state[kChunk];  // What is left at each token of the state before the chunk.
  float log_decays[kChunk], strengths[kChunk];
  bool is_last;
};

// What one block works on.
struct DeltaTask {
  Run run;
  int head, key_head;
  const float* source;  // Null at the start of a sequence.
  float* target;

  PLIMSOLL_DEVICE int Channel(const DeltaNetArgs& args, int part) const {
    return (part == DeltaNetArgs::kValue ? head : key_head) * args.Dim(part) + Thread();
  }
};

PLIMSOLL_DEVICE float Dot4(float4 a, float4 b) {
  return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

// The thread's channel of the run's token `t`, which may lie before the run.
template <int kPart>
PLIMSOLL_DEVICE float InputAt(const DeltaNetArgs& args, const DeltaTask& task, int t) {
  const int64_t width = args.Width(kPart);
  const int channel = task.Channel(args, kPart);
  if (t >= 0) return args.inputs[kPart][(task.run.first_token + t) * width + channel];
  if (task.source == nullptr) return 0;
  return task.source[args.HistoryOffset(kPart) + (args.taps - 1 + t) * width + channel];
}

template <int kPart>
PLIMSOLL_DEVICE float Convolved(const DeltaNetArgs& args, const DeltaTask& task, int t) {
  if (Thread() >= args.Dim(kPart)) return 0;
  const float* filter = args.filters[kPart] + task.Channel(args, kPart) * args.taps;
  float sum = 0;
#pragma unroll 4
  for (int tap = 0; tap < args.taps; ++tap) {
    sum += filter[tap] * InputAt<kPart>(args, task, t + tap + 1 - args.taps);
  }
  return sum / (1 + expf(-sum));
}

// Oldest first, since the target may be the source.
template <int kPart>
PLIMSOLL_DEVICE void KeepHistory(const DeltaNetArgs& args, const DeltaTask& task) {
  if (Thread() >= args.Dim(kPart)) return;
  float* history = task.target + args.HistoryOffset(kPart) + task.Channel(args, kPart);
#pragma unroll 1
  for (int i = 0; i < args.taps - 1; ++i) {
    history[i * args.Width(kPart)] =
        InputAt<kPart>(args, task, task.run.num_tokens + i + 1 - args.taps);
  }
}

// Puts `count` tokens into shared memory, from the run's token `first` on.
template <int kChunk>
PLIMSOLL_DEVICE void StageChunk(const DeltaNetArgs& args, const DeltaTask& task, int first,
                                int count, DeltaShared<kChunk>& shared) {
#pragma unroll 1
  for (int t = 0; t < count; ++t) {
    shared.queries[t][Thread()] = Convolved<DeltaNetArgs::kQuery>(args, task, first + t);
    shared.keys[t][Thread()] = Convolved<DeltaNetArgs::kKey>(args, task, first + t);
    shared.deltas[t][Thread()] = Convolved<DeltaNetArgs::kValue>(args, task, first + t);
  }
  if (Thread() < count) {
    const int64_t index =
        int64_t{task.run.first_token + first + Thread()} * args.value_heads + task.head;
    const float x = args.decays[index] + args.decay_biases[task.head];
    shared.log_decays[Thread()] = args.decay_rates[task.head] * (x > 20 ? x : log1pf(expf(x)));
    shared.strengths[Thread()] = 1 / (1 + expf(-args.strengths[index]));
  }
  __syncthreads();
#pragma unroll 1
  for (int row = Warp(); row < 2 * count; row += kWarps) {
    const bool is_query = row < count;
    float* place = (is_query ? shared.queries[row] : shared.keys[row - count]) + 4 * Lane();
    const auto four = Load<float4>(place);
    float factor = rsqrtf(WarpReduce(Dot4(four, four), Plus{}) + 1e-6f);
    if (is_query) factor *= rsqrtf(static_cast<float>(args.key_dim));
    Store(place, float4{four.x * factor, four.y * factor, four.z * factor, four.w * factor});
  }
  __syncthreads();
}

template <int kChunk>
PLIMSOLL_DEVICE void RelateTokens(int count, DeltaShared<kChunk>& shared) {
#pragma unroll 1
  for (int pair = Thread(); pair < count * kChunk; pair += kThreads) {
    const int t = pair / kChunk, s = pair % kChunk;
    if (s > t) continue;
    // Summed for each pair, since a difference of running totals would lose the small ones.
    float log_kept = 0;
    for (int later = s + 1; later <= t; ++later) log_kept += shared.log_decays[later];
    float by_key = 0, by_query = 0;
#pragma unroll 4
    for (int i = 0; i < kThreads; i += 4) {
      const auto key = Load<float4>(&shared.keys[s][i]);
      by_key += Dot4(key, Load<float4>(&shared.keys[t][i]));
      by_query += Dot4(key, Load<float4>(&shared.queries[t][i]));
    }
    const float kept = shared.kept[t][s] = expf(log_kept);
    shared.by_key[t][s] = kept * by_key;
    shared.by_query[t][s] = kept * by_query;
    if (s == 0) shared.kept_of_state[t] = kept * expf(shared.log_decays[0]);
  }
  __syncthreads();
}

// Every token reads the state as it was before the chunk, and corrects that for the tokens before
// it. Only then is the state updated. A thread touches only its own column.
template <int kChunk>
PLIMSOLL_DEVICE void ApplyChunk(int count, DeltaShared<kChunk>& shared,
                                float4 (&state)[kThreads / 4]) {
#pragma unroll 1
  for (int t = 0; t < count; ++t) {
    float recalled = 0, result = 0;
#pragma unroll
    for (int i = 0; i < kThreads / 4; ++i) {
      recalled += Dot4(state[i], Load<float4>(&shared.keys[t][4 * i]));
      result += Dot4(state[i], Load<float4>(&shared.queries[t][4 * i]));
    }
    recalled *= shared.kept_of_state[t];
    result *= shared.kept_of_state[t];
    for (int s = 0; s < t; ++s) {
      recalled += shared.by_key[t][s] * shared.deltas[s][Thread()];
      result += shared.by_query[t][s] * shared.deltas[s][Thread()];
    }
    float& delta = shared.deltas[t][Thread()];
    delta = (delta - recalled) * shared.strengths[t];
    shared.results[t][Thread()] = result + shared.by_query[t][t] * delta;
  }
  const float kept = shared.kept_of_state[count - 1];
#pragma unroll
  for (float4& four : state) four = {four.x * kept, four.y * kept, four.z * kept, four.w * kept};
#pragma unroll 1
  for (int t = 0; t < count; ++t) {
    const float delta = shared.kept[count - 1][t] * shared.deltas[t][Thread()];
#pragma unroll
    for (int i = 0; i < kThreads / 4; ++i) {
      const auto key = Load<float4>(&shared.keys[t][4 * i]);
      state[i] = {state[i].x + key.x * delta, state[i].y + key.y * delta,
                  state[i].z + key.z * delta, state[i].w + key.w * delta};
    }
  }
  __syncthreads();
}

// A warp takes a token.
template <int kChunk>
PLIMSOLL_DEVICE void WriteResults(const DeltaNetArgs& args, const DeltaTask& task, int first,
                                  int count, const DeltaShared<kChunk>& shared) {
  const int dim = args.value_dim;
#pragma unroll 1
  for (int t = Warp(); t < count; t += kWarps) {
    const auto four = Load<float4>(&shared.results[t][4 * Lane()]);
    const float squares = WarpReduce(Dot4(four, four), Plus{});
    const float factor = rsqrtf(squares / static_cast<float>(dim) + args.norm.epsilon);
    const int64_t start =
        (int64_t{task.run.first_token + first + t} * args.value_heads + task.head) * dim;
    for (int i = Lane(); i < dim; i += kWarpLanes) {
      const float gate = args.gates[start + i];
      args.out[start + i] = shared.results[t][i] * factor * args.norm.gain[i] *
                            (args.has_sigmoid_gate ? 1 : gate) / (1 + expf(-gate));
    }
  }
}

// Grid: (runs, value heads). In memory S is [key_dim / 4, value_dim] float4.
template <int kChunk>
PLIMSOLL_KERNEL(kThreads, 2)
void DeltaNetKernel(const DeltaParameters p) {
  AwaitPriorKernel();
  const DeltaNetArgs& args = p.args;
  const int group = args.value_heads / args.key_heads;
  DeltaTask task{args.batch.runs[p.first_run + blockIdx.x], static_cast<int>(blockIdx.y)};
  if (task.run.num_tokens == 0) return;
  task.key_head = args.is_tiled ? task.head % args.key_heads : task.head / group;
  const int32_t* entries = args.batch.page_table + 2 * task.run.slot;
  task.source =
      task.run.first_position == 0 ? nullptr : args.states + entries[0] * args.EntryFloats();
  task.target = args.states + entries[1] * args.EntryFloats();

  const int offset = task.head * args.key_dim * args.value_dim + 4 * Thread();
  const int quads = Thread() < args.value_dim ? args.key_dim / 4 : 0;
  float4 state[kThreads / 4];
#pragma unroll
  for (int i = 0; i < kThreads / 4; ++i) {
    state[i] = task.source != nullptr && i < quads
                   ? Load<float4>(task.source + offset + 4 * i * args.value_dim)
                   : float4{0, 0, 0, 0};
  }
  auto& shared = *SharedMemory<DeltaShared<kChunk>>();
#pragma unroll 1
  for (int first = 0; first < task.run.num_tokens; first += kChunk) {
    const int count = min(kChunk, task.run.num_tokens - first);
    StageChunk(args, task, first, count, shared);
    RelateTokens(count, shared);
    ApplyChunk(count, shared, state);
    WriteResults(args, task, first, count, shared);
  }
#pragma unroll
  for (int i = 0; i < kThreads / 4; ++i) {
    if (i < quads) Store(task.target + offset + 4 * i * args.value_dim, state[i]);
  }
  KeepHistory<DeltaNetArgs::kValue>(args, task);

  // All the blocks of a key head read its history, so the last to finish writes it. The counter
  // wraps to zero as that one arrives.
  if (Thread() == 0) {
    const auto others = static_cast<uint32_t>(group - 1);
    __threadfence();
    shared.is_last =
        atomicInc(p.counters + blockIdx.x * args.key_heads + task.key_head, others) == others;
    __threadfence();
  }
  __syncthreads();
  if (!shared.is_last) return;
  KeepHistory<DeltaNetArgs::kQuery>(args, task);
  KeepHistory<DeltaNetArgs::kKey>(args, task);
}

template <int kChunk>
void LaunchWithChunk(Stream& stream, const DeltaNetArgs& args, const Workspace& workspace) {
  const int most_runs = kAttentionCounters / args.key_heads;
  for (int first = 0; first < args.batch.num_runs; first += most_runs) {
    const Grid blocks{std::min(most_runs, args.batch.num_runs - first), args.value_heads};
    Launch<DeltaNetKernel<kChunk>>(stream, {blocks, kThreads, sizeof(DeltaShared<kChunk>)},
                                   DeltaParameters{args, first, workspace.counters});
  }
}

}  // namespace

void LaunchDeltaNet(Stream& stream, const DeltaNetArgs& args, bool in_chunks,
                    const Workspace& workspace) {
  if (in_chunks) return LaunchWithChunk<kPromptChunk>(stream, args, workspace);
  LaunchWithChunk<1>(stream, args, workspace);
}

}  // namespace plimsoll::cuda
