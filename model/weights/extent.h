// Evenly spaced runs of a file's bytes.
#ifndef PLIMSOLL_MODEL_WEIGHTS_EXTENT_H_
#define PLIMSOLL_MODEL_WEIGHTS_EXTENT_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/range.h"
#include "base/status.h"
#include "model/model.h"
#include "model/weights/tensor_origin.h"
#include "model/weights/tensor_reader.h"

namespace plimsoll {

// The units of that size which the range touches.
inline Range InUnits(Range range, int unit) {
  return {range.begin / unit, (range.end + unit - 1) / unit};
}

// A run for each of `lines` in a table of `width` entries a line.
inline Extent Rectangle(FilePlace table, int64_t entry_bytes, int width, Range lines,
                        Range entries) {
  return {.file = table.file,
          .offset = table.offset + (int64_t{lines.begin} * width + entries.begin) * entry_bytes,
          .bytes = entries.size() * entry_bytes,
          .count = lines.size(),
          .stride = width * entry_bytes};
}

// The same bytes in one run, if they have no gaps.
inline Extent Joined(const Extent& extent) {
  if (extent.bytes != extent.stride) return extent;
  return {extent.file, extent.offset, extent.bytes * extent.count};
}

// The runs, end to end.
inline absl::Status ReadExtent(const Model& model, const Extent& extent, std::span<std::byte> out) {
  for (int64_t run = 0; run < extent.count; ++run) {
    RETURN_IF_ERROR(model.files[extent.file]->Read(extent.offset + run * extent.stride,
                                                   out.subspan(run * extent.bytes, extent.bytes)));
  }
  return absl::OkStatus();
}

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_WEIGHTS_EXTENT_H_
