// Attention, cut into tasks: by KV head and query rows, and where those are too few or too uneven
// for the threads, along the sequence too.
#include <algorithm>
#include <span>

#include "kernels/cpu/operations.h"

namespace plimsoll::cpu {
namespace {

class AttentionTasks {
 public:
  AttentionTasks(const Context& context, const AttendArgs& args)
      : context_(context),
        args_(args),
        runs_(args.batch.runs, args.batch.num_runs),
        rows_(args.batch.num_tokens * args.heads),
        kv_heads_(CeilDiv(args.heads + args.group_offset, args.group_size)),
        partial_bytes_(PartialAttentionBytes(args.cache.head_dim)) {}

  void Execute() {
    const int threads = context_.pool.threads();
    // Work is counted in rows times segments.
    int64_t all_work = 0, largest_task = 0;
    int most_segments = 0;
    for (const Run& run : runs_) {
      const int64_t segments = SegmentsOf(run).size();
      all_work += segments * run.num_tokens * args_.heads;
      largest_task = std::max(
          largest_task, segments * std::min(kMaxAttentionRows, run.num_tokens * args_.group_size));
      most_segments = std::max(most_segments, static_cast<int>(segments));
    }
    slots_ = static_cast<int>(
        std::min<int64_t>(most_segments, context_.workspace_bytes / (rows_ * partial_bytes_)));
    // With this many tasks for each thread, the last one to end keeps the others waiting little.
    constexpr int kEvenTasks = 4;
    const bool divides =
        threads > 1 && slots_ > 1 && largest_task * kEvenTasks * threads > all_work;
    // Rows of one task share the cost of reading the cache, but each thread needs a task.
    task_rows_ = static_cast<int>(
        std::min<int64_t>(kMaxAttentionRows, CeilDiv(divides ? all_work : rows_, threads)));
    if (!divides) return RunWhole();
    // The first slot of a row holds what is merged so far, so later waves have one slot less.
    for (Range wave = {0, slots_}; wave.begin < most_segments;
         wave = {wave.end, wave.end + slots_ - 1}) {
      RunWave(wave);
    }
  }

 private:
  // Those that some token of the run sees.
  Range SegmentsOf(const Run& run) const {
    const int first = args_.window > 0 ? std::max(0, run.first_position + 1 - args_.window) : 0;
    return {first / kSegmentTokens, CeilDiv(run.first_position + run.num_tokens, kSegmentTokens)};
  }

  // Calls visit(task, piece) for each KV head, each block of a run's rows and each of the run's
  // pieces(run). A thread moves along the pieces.
  template <typename Pieces, typename Visit>
  void ForEachTask(const Pieces& pieces, const Visit& visit) const {
    const auto tasks_of = [&](const Run& run) {
      return CeilDiv(run.num_tokens * args_.group_size, task_rows_) * pieces(run);
    };
    int head_tasks = 0;
    for (const Run& run : runs_) head_tasks += tasks_of(run);

    context_.pool.Run(kv_heads_ * head_tasks, [&](int index) {
      const int kv_head = index / head_tasks;
      index %= head_tasks;
      const Run* run = runs_.data();
      while (index >= tasks_of(*run)) index -= tasks_of(*run++);
      const int group_start = kv_head * args_.group_size - args_.group_offset;
      const int first_head = std::max(0, group_start);
      const int num_heads = std::min(args_.heads, group_start + args_.group_size) - first_head;
      const int first_row = index / pieces(*run) * task_rows_;
      // A group that the slice holds only part of has tasks to spare.
      const int num_rows = std::min(task_rows_, run->num_tokens * num_heads - first_row);
      if (num_rows <= 0) return;
      visit(AttentionTask{*run, kv_head, first_head, num_heads, first_row, num_rows},
            index % pieces(*run));
    });
  }

  void RunWhole() const {
    ForEachTask(
        [](const Run& /*run*/) { return 1; },
        [&](const AttentionTask& task, int /*piece*/) { context_.kernels.attend(args_, task); });
  }

  // `wave` counts from each run's own first segment. The workspace is [token, head, slots_].
  void RunWave(Range wave) const {
    const auto pieces = [&](const Run& run) {
      return std::clamp(SegmentsOf(run).size() - wave.begin, 0, wave.size());
    };
    const int first_slot = wave.begin == 0 ? 0 : 1;
    const int64_t row_bytes = slots_ * partial_bytes_;
    ForEachTask(pieces, [&](AttentionTask task, int piece) {
      task.partials = context_.workspace + (first_slot + piece) * partial_bytes_;
      task.row_bytes = row_bytes;
      task.segment = SegmentsOf(task.run).begin + wave.begin + piece;
      context_.kernels.attend(args_, task);
    });
    context_.pool.Run(rows_, [&](int row) {
      const int token = row / args_.heads;
      const auto run = std::ranges::find_if(runs_, [&](const Run& run) {
        return token >= run.first_token && token < run.first_token + run.num_tokens;
      });
      if (run == runs_.end() || pieces(*run) == 0) return;
      context_.kernels.merge_attention(
          args_, {context_.workspace + row * row_bytes, first_slot + pieces(*run),
                  SegmentsOf(*run).size() <= wave.end, token, row % args_.heads});
    });
  }

  const Context& context_;
  const AttendArgs& args_;
  const std::span<const Run> runs_;
  const int rows_;
  const int kv_heads_;
  const int64_t partial_bytes_;
  int task_rows_ = 0;
  int slots_ = 0;  // The partial results that the workspace holds for each row.
};

}  // namespace

void Execute(const Context& context, const AttendArgs& args) {
  if (args.heads > 0 && args.batch.num_tokens > 0) AttentionTasks(context, args).Execute();
}

}  // namespace plimsoll::cpu
