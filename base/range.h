#ifndef PLIMSOLL_BASE_RANGE_H_
#define PLIMSOLL_BASE_RANGE_H_

namespace plimsoll {

// [begin, end)
struct Range {
  int begin = 0;
  int end = 0;

  int size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_BASE_RANGE_H_
