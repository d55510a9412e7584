// Attention over rows, cut into tasks. A token's keys are divided into parts by their number alone,
// and the parts are folded in order. So no bit depends on the threads or on the batch, whether one
// thread takes all the parts, as in a prompt, or each goes to another.

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/cpu/footprint.h"
#include "kernels/cpu/operations.h"
#include "kernels/row_operations.h"

namespace plimsoll::cpu {
namespace {

constexpr int kMostRowParts = 64;
constexpr int kLeastPartKeys = 128;
constexpr int kTokensThatFillThreads = 32;  // In a run so long, a thread takes whole tokens.

class RowParts {
 public:
  RowParts(const Context& context, const AttendRowsArgs& args)
      : context_(context),
        args_(args),
        tiles_(args.cache.heads * args.TilesPerGroup(kRowTileHeads)),
        head_floats_(args.value_dim + 2) {}

  void Run() {
    for (const plimsoll::Run& run : std::span(args_.batch.runs, args_.batch.num_runs)) {
      if (run.num_tokens >= kTokensThatFillThreads) {
        // The first tokens are the cheapest, and so come last.
        context_.pool.Run(run.num_tokens * tiles_, [&](int index) {
          TakeWhole(UnitOf(run.first_token + run.num_tokens - 1 - index / tiles_, index % tiles_));
        });
        continue;
      }
      for (int index = 0; index < run.num_tokens * tiles_; ++index) {
        Queue(UnitOf(run.first_token + index / tiles_, index % tiles_));
      }
    }
    Flush();
  }

 private:
  // A tile of one token's heads.
  struct Unit {
    int token = 0;
    Range heads;
    int keys = 0;
    int part_keys = 1;
    int first_slot = 0;

    int parts() const { return heads.size() > 0 ? CeilDiv(keys, part_keys) : 0; }
    RowTask Part(int i) const {
      return {token, heads, {i * part_keys, std::min(keys, (i + 1) * part_keys)}};
    }
  };

  Unit UnitOf(int token, int tile) const {
    const int keys = KeyList(args_.choice, token, args_.batch.positions[token]).size();
    return {token, args_.HeadsOfTile(tile, kRowTileHeads), keys,
            std::max(kLeastPartKeys, RoundUp(CeilDiv(keys, kMostRowParts), 32))};
  }

  // Both are one head's floats, as KernelTable::attend_rows leaves them.
  void Fold(const float* part, float* into) const {
    const float largest = std::max(into[0], part[0]);
    const float old_share = std::exp(into[0] - largest), share = std::exp(part[0] - largest);
    into[0] = largest;
    for (int i = 1; i < head_floats_; ++i) into[i] = into[i] * old_share + part[i] * share;
  }

  void Finish(const float* sums, int token, int head) const {
    float* out = args_.out.At(token, head);
    const float factor = 1 / sums[1];
    for (int i = 0; i < args_.value_dim; ++i) out[i] = sums[i + 2] * factor;
  }

  void TakeWhole(const Unit& unit) const {
    float total[kRowTileHeads * (kMaxHeadDim + 2)], part[kRowTileHeads * (kMaxHeadDim + 2)];
    for (int i = 0; i < unit.parts(); ++i) {
      context_.kernels.attend_rows(args_, unit.Part(i), i == 0 ? total : part);
      for (int head = 0; head < unit.heads.size() && i > 0; ++head) {
        Fold(&part[head * head_floats_], &total[head * head_floats_]);
      }
    }
    for (int head = 0; head < unit.heads.size(); ++head) {
      Finish(&total[head * head_floats_], unit.token, unit.heads.begin + head);
    }
  }

  void Queue(Unit unit) {
    if (unit.parts() == 0) return;
    if (used_slots_ + unit.parts() > kRowPartSlots) Flush();
    unit.first_slot = used_slots_;
    std::fill_n(&unit_of_slot_[used_slots_], unit.parts(), num_units_);
    used_slots_ += unit.parts();
    units_[num_units_++] = unit;
  }

  void Flush() {
    if (num_units_ == 0) return;
    const int heads = std::min(args_.heads, kRowTileHeads);
    const auto place = [&](int64_t slot, int head) {
      return reinterpret_cast<float*>(context_.workspace) + (slot * heads + head) * head_floats_;
    };
    context_.pool.Run(used_slots_, [&](int slot) {
      const Unit& unit = units_[unit_of_slot_[slot]];
      context_.kernels.attend_rows(args_, unit.Part(slot - unit.first_slot), place(slot, 0));
    });
    context_.pool.Run(num_units_ * heads, [&](int index) {
      const Unit& unit = units_[index / heads];
      const int head = index % heads;
      if (head >= unit.heads.size()) return;
      float* total = place(unit.first_slot, head);
      for (int i = 1; i < unit.parts(); ++i) Fold(place(unit.first_slot + i, head), total);
      Finish(total, unit.token, unit.heads.begin + head);
    });
    num_units_ = used_slots_ = 0;
  }

  const Context& context_;
  const AttendRowsArgs& args_;
  const int tiles_;
  const int head_floats_;
  Unit units_[kRowPartSlots];
  int unit_of_slot_[kRowPartSlots];
  int num_units_ = 0;
  int used_slots_ = 0;
};

}  // namespace

void Execute(const Context& context, const AttendRowsArgs& args) { RowParts(context, args).Run(); }

}  // namespace plimsoll::cpu
