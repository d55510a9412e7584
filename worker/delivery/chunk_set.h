#ifndef PLIMSOLL_WORKER_DELIVERY_CHUNK_SET_H_
#define PLIMSOLL_WORKER_DELIVERY_CHUNK_SET_H_

#include <cstdint>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "model/weights/tensor_reader.h"

namespace plimsoll {

struct ExtentOrder {
  bool operator()(const Extent& a, const Extent& b) const {
    return std::tie(a.file, a.offset, a.bytes, a.count, a.stride) <
           std::tie(b.file, b.offset, b.bytes, b.count, b.stride);
  }
};

// Which bytes of a model some chunks (see proto/delivery.h) cover. They may overlap.
class ChunkSet {
 public:
  struct Place {
    Extent chunk;
    int64_t offset = 0;  // In the chunk's bytes, which have no gaps.
    int64_t bytes = 0;   // From there to the end of the run.
  };

  void Add(const Extent& chunk) { chunks_.insert(chunk); }
  void Remove(const Extent& chunk) { chunks_.erase(chunk); }

  std::optional<Place> Find(int file, int64_t offset) const;
  // Those whose spans overlap that of `extent`.
  std::vector<Extent> Near(const Extent& extent) const;
  // Whether it covers any byte of `chunk`.
  bool Overlaps(const Extent& chunk) const;
  // Adds and returns chunks that cover exactly what the set lacked of `wanted`.
  std::vector<Extent> Complete(const Extent& wanted);

 private:
  std::set<Extent, ExtentOrder> chunks_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_DELIVERY_CHUNK_SET_H_
