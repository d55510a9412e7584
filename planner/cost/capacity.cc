#include "planner/cost/capacity.h"

#include <algorithm>

namespace plimsoll {

RankCapacity::RankCapacity(ShardBytesTable& bytes_table, const Limits& limits, const Role& role,
                           Range layers, int64_t arena_bytes)
    : bytes_table_(&bytes_table),
      head_table_(&bytes_table.Heads(role)),
      limits_(&limits),
      role_(role),
      layers_(layers),
      arena_bytes_(arena_bytes) {}

int64_t RankCapacity::SpareBytes(Range head_units, int column_units) {
  AxisBytes& heads = head_table_->At(head_table_->IdOf(head_units));
  const bool closes = head_units.end == bytes_table_->granularity().head_units(role_.width);
  return arena_bytes_ -
         bytes_table_->ArenaBytes(role_, closes, layers_, heads, column_units, *limits_);
}

int RankCapacity::SearchColumnUnits(Range head_units) {
  struct Probe {
    int units;
    int64_t spare_bytes;
  };
  const auto probe = [&](int units) { return Probe{units, SpareBytes(head_units, units)}; };
  Probe fits = probe(1);
  if (fits.spare_bytes < 0) return 0;
  Probe fails = probe(bytes_table_->granularity().column_units(role_.width));
  if (fails.spare_bytes >= 0) return fails.units;
  // Bytes are nearly linear in columns, so interpolation lands next to the answer.
  while (fails.units - fits.units > 1) {
    const double part =
        static_cast<double>(fits.spare_bytes) / (fits.spare_bytes - fails.spare_bytes);
    const int guess = fits.units + static_cast<int>(part * (fails.units - fits.units));
    const Probe next = probe(std::clamp(guess, fits.units + 1, fails.units - 1));
    (next.spare_bytes >= 0 ? fits : fails) = next;
  }
  return fits.units;
}

}  // namespace plimsoll
