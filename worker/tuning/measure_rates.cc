#include "worker/tuning/measure_rates.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

#include "base/clock.h"
#include "base/status.h"
#include "kernels/footprint.h"
#include "worker/tuning/device_timer.h"

namespace plimsoll {
namespace {

constexpr int kMostRounds = 7;
constexpr int kProbeHeadDim = 128;

// Of the made-up model.
struct ProbeSize {
  int hidden = 0;
  int width = 0;   // Of its feed-forward.
  int tokens = 0;  // In a step of a prompt.

  int heads() const { return hidden / kProbeHeadDim; }
  int kv_heads() const { return CeilDiv(heads(), 4); }
  int prompt_context() const { return hidden / 8; }  // Before the step.
  int decode_context() const { return hidden / 2; }
  int64_t weights() const { return int64_t{3} * hidden * width; }  // Of its feed-forward.
  int64_t values() const {
    return int64_t{3} * (hidden + width);
  }  // Those matrices' rows and columns.
  int64_t largest_matrix_bytes() const { return int64_t{sizeof(float)} * hidden * width; }
  WorkspaceShape shape() const {
    return {.step_tokens = tokens,
            .matrix_rows = width,
            .matrix_columns = width,
            .heads = heads(),
            .head_dim = kProbeHeadDim};
  }
};

// Queues the made-up model's blocks. All read the same input.
class ProbeModel {
 public:
  ProbeModel(Backend& backend, DeviceTimer& timer) : backend_(backend), timer_(timer) {}

  // One run from `position` on, in pages that lie in order.
  absl::StatusOr<Batch> NewBatch(int position, int tokens) {
    const int pages = CeilDiv(position + tokens, kPageTokens);
    const Run run{0, tokens, position, 0};
    std::vector<int32_t> words(2 * tokens + pages);  // Positions, slots and the page table.
    std::iota(words.begin(), words.begin() + tokens, position);
    std::iota(words.end() - pages, words.end(), 0);
    const int64_t bytes = std::span(words).size_bytes();
    ASSIGN_OR_RETURN(DeviceBuffer buffer, backend_.Allocate(sizeof(run) + bytes));
    auto* runs = reinterpret_cast<Run*>(batches_.emplace_back(std::move(buffer)).get());
    auto* rest = reinterpret_cast<int32_t*>(runs + 1);
    backend_.CopyIn(runs, &run, sizeof(run));
    backend_.CopyIn(rest, words.data(), bytes);
    return Batch{tokens, 1, runs, rest, rest + tokens, rest + 2 * tokens, pages};
  }

  void FeedForward(const ProbeSize& size, TensorType type, int tokens) {
    backend_.GateUp({.x = timer_.input(),
                     .num_tokens = tokens,
                     .norm = norm(),
                     .gate = timer_.ColdMatrix(type, size.width, size.hidden),
                     .up = timer_.ColdMatrix(type, size.width, size.hidden),
                     .out = timer_.output()});
    backend_.Project({timer_.output(), tokens, timer_.ColdMatrix(type, size.hidden, size.width),
                      /*accumulate=*/false, timer_.output(1)});
  }

  static int64_t CacheBytes(const ProbeSize& size, const Batch& batch) {
    return batch.pages_per_slot * KvPageBytes(TensorType::kF16, size.kv_heads(), kProbeHeadDim);
  }

  // Over a cache that has to come from memory, unless one is given.
  void Attend(const ProbeSize& size, const Batch& batch, std::byte* pages = nullptr) {
    if (pages == nullptr) pages = timer_.ColdBytes(CacheBytes(size, batch));
    backend_.Attend({.batch = batch,
                     .queries = timer_.input(),
                     .heads = size.heads(),
                     .group_size = size.heads() / size.kv_heads(),
                     .scale = 1e-2f,
                     .cache = {pages, TensorType::kF16, size.kv_heads(), kProbeHeadDim},
                     .out = timer_.output(),
                     .out_stride = size.hidden});
  }

  static int64_t LayerWeights(const ProbeSize& size) {
    return size.weights() +
           int64_t{2} * size.hidden * kProbeHeadDim * (size.heads() + size.kv_heads());
  }

  static int64_t LayerValues(const ProbeSize& size) {
    return size.values() + 6 * size.hidden + 2 * kProbeHeadDim * size.kv_heads();
  }

  // The five operations of a Llama layer, for a sequence's first tokens.
  void Layer(const ProbeSize& size, TensorType type, const Batch& batch) {
    const int kv_rows = size.kv_heads() * kProbeHeadDim;
    auto* page = reinterpret_cast<std::byte*>(timer_.output(3));
    backend_.Qkv({.batch = batch,
                  .x = timer_.input(),
                  .norm = norm(),
                  .query = timer_.ColdMatrix(type, size.hidden, size.hidden),
                  .key = timer_.ColdMatrix(type, kv_rows, size.hidden),
                  .value = timer_.ColdMatrix(type, kv_rows, size.hidden),
                  .rope_dims = kProbeHeadDim,
                  .rope_frequencies = timer_.input(),
                  .cache = {page, TensorType::kF16, size.kv_heads(), kProbeHeadDim},
                  .queries = timer_.output(),
                  .keys = timer_.output(1),
                  .values = timer_.output(2)});
    Attend(size, batch, page);
    backend_.Project({timer_.input(), batch.num_tokens,
                      timer_.ColdMatrix(type, size.hidden, size.hidden),
                      /*accumulate=*/false, timer_.output(1)});
    FeedForward(size, type, batch.num_tokens);
  }

 private:
  RmsNorm norm() const { return {timer_.input(), 1e-5f}; }

  Backend& backend_;
  DeviceTimer& timer_;
  std::vector<DeviceBuffer> batches_;
};

// The first size whose prompt takes long enough to time, up to that of an 8B model.
absl::StatusOr<ProbeSize> ChooseProbeSize(Backend& backend, TensorType type, int64_t most_bytes) {
  constexpr double kEnoughSeconds = 8e-3;
  const int tokens = backend.info().kind == DeviceKind::kCpu ? 128 : 512;
  const ProbeSize sizes[] = {{256, 256, 16},       {512, 1536, tokens},  {1024, 3072, tokens},
                             {2048, 4096, tokens}, {4096, 4096, tokens}, {4096, 8192, tokens},
                             {4096, 14336, tokens}};
  const ProbeSize* size = sizes;
  for (; size + 1 < std::end(sizes) && 2 * size[1].largest_matrix_bytes() <= most_bytes; ++size) {
    ASSIGN_OR_RETURN(const auto timer,
                     DeviceTimer::Create(backend, size->shape(), size->largest_matrix_bytes()));
    ProbeModel model(backend, *timer);
    // The first try may load a library's kernels, and any may be interrupted.
    double seconds = kEnoughSeconds;
    for (int tries = 0; tries < 3 && seconds >= kEnoughSeconds; ++tries) {
      ASSIGN_OR_RETURN(seconds,
                       timer->Seconds([&] { model.FeedForward(*size, type, size->tokens); }));
    }
    if (seconds >= kEnoughSeconds) break;
  }
  return *size;
}

// The median time of each piece of work. They take turns, so a slow moment spoils one sample of
// each.
absl::StatusOr<std::vector<double>> MedianSeconds(DeviceTimer& timer,
                                                  const std::vector<std::function<void()>>& work,
                                                  absl::Time deadline) {
  std::vector<std::vector<double>> samples(work.size());
  absl::Duration round_time;
  for (int round = 0; round == 0 || (round < kMostRounds && MonotonicNow() + round_time < deadline);
       ++round) {
    const absl::Time start = MonotonicNow();
    for (size_t i = 0; i < work.size(); ++i) {
      ASSIGN_OR_RETURN(samples[i].emplace_back(), timer.Seconds(work[i]));
    }
    round_time = MonotonicNow() - start;
  }
  std::vector<double> medians;
  for (std::vector<double>& seconds : samples) {
    std::ranges::sort(seconds);
    medians.push_back((seconds[(seconds.size() - 1) / 2] + seconds[seconds.size() / 2]) / 2);
  }
  return medians;
}

// A token of a prompt takes some time for each weight and some for each value, and a small layer
// and a large feed-forward tell the two apart. Both times are for one token, without attention.
double ValueSeconds(const ProbeSize& small, double layer_seconds, const ProbeSize& large,
                    double feed_forward_seconds) {
  const double share = 1.0 * ProbeModel::LayerWeights(small) / large.weights();
  const double seconds = (layer_seconds - share * feed_forward_seconds) /
                         (ProbeModel::LayerValues(small) - share * large.values());
  return std::clamp(seconds, 0.0, feed_forward_seconds / large.values() / 2);
}

}  // namespace

absl::StatusOr<MeasuredRates> MeasureRates(Backend& backend, std::span<const TensorType> types,
                                           int64_t most_bytes, absl::Time deadline) {
  const TensorType usual = types.front();
  ASSIGN_OR_RETURN(const ProbeSize size, ChooseProbeSize(backend, usual, most_bytes));
  const ProbeSize small{std::min(size.hidden, 512), std::min(size.width, 1536)};
  const int64_t weight_bytes = std::min(most_bytes, 64 * size.largest_matrix_bytes());
  ASSIGN_OR_RETURN(const auto timer,
                   DeviceTimer::Create(backend, size.shape(),
                                       std::max(weight_bytes, size.largest_matrix_bytes())));
  ProbeModel model(backend, *timer);
  ASSIGN_OR_RETURN(const Batch first_token, model.NewBatch(0, 1));
  ASSIGN_OR_RETURN(const Batch decode, model.NewBatch(size.decode_context() - 1, 1));
  ASSIGN_OR_RETURN(const Batch prompt, model.NewBatch(size.prompt_context(), size.tokens));
  ASSIGN_OR_RETURN(const Batch first_tokens, model.NewBatch(0, size.tokens));

  enum { kDecodeAttention, kPromptAttention, kSmallLayer, kFirstProduct };
  std::vector<std::function<void()>> work = {[&] { model.Attend(size, decode); },
                                             [&] { model.Attend(size, prompt); },
                                             [&] { model.Layer(small, usual, first_token); }};
  for (const TensorType type : types) {
    for (const int tokens : {1, size.tokens}) {
      work.emplace_back([&, type, tokens] { model.FeedForward(size, type, tokens); });
    }
  }
  // On a GPU a small layer leaves multiprocessors idle, which says nothing of its values.
  const bool times_values = backend.info().kind == DeviceKind::kCpu && size.hidden > small.hidden;
  if (times_values) work.emplace_back([&] { model.Layer(small, usual, first_tokens); });
  if (backend.info().kind == DeviceKind::kCuda) {
    for (const auto& piece : work) piece();  // Each kernel is loaded at its first use.
  }
  ASSIGN_OR_RETURN(const std::vector<double> seconds, MedianSeconds(*timer, work, deadline));

  const double attended = size.tokens * (size.prompt_context() + size.tokens / 2.0);
  MeasuredRates rates{.attention = {static_cast<double>(ProbeModel::CacheBytes(size, decode)) /
                                        seconds[kDecodeAttention],
                                    4.0 * size.hidden * attended / seconds[kPromptAttention]}};
  // A time is a fixed part and the reading of weights, and two sizes tell them apart. A
  // feed-forward has two of a layer's five operations.
  constexpr double kFixedShare = 0.4;
  const auto weights = static_cast<double>(size.weights());
  const double small_share = static_cast<double>(ProbeModel::LayerWeights(small)) / weights;
  rates.layer_seconds = std::max(0.0, seconds[kSmallLayer] - small_share * seconds[kFirstProduct]) /
                        (1 - kFixedShare * small_share);
  if (times_values) {
    const double attention =
        2.0 * small.hidden * size.tokens / rates.attention.operations_per_second;
    rates.value_seconds = ValueSeconds(small, seconds.back() / size.tokens - attention, size,
                                       seconds[kFirstProduct + 1] / size.tokens);
  }
  for (size_t i = 0; i < types.size(); ++i) {
    const double prompt_token = seconds[kFirstProduct + 2 * i + 1] / size.tokens;
    const double arithmetic =
        std::max(prompt_token - rates.value_seconds * size.values(), prompt_token / 2);
    const double token = seconds[kFirstProduct + 2 * i];
    const double reading = std::max(token - kFixedShare * rates.layer_seconds, token / 2);
    rates.products[types[i]] = {static_cast<double>(RowBytes(types[i], size.weights())) / reading,
                                2 * weights / arithmetic};
  }
  return rates;
}

}  // namespace plimsoll
