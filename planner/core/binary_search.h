#ifndef PLIMSOLL_PLANNER_CORE_BINARY_SEARCH_H_
#define PLIMSOLL_PLANNER_CORE_BINARY_SEARCH_H_

namespace plimsoll {

// Binary search: the largest value in [low, high] for which `holds`. It must be true of `low` and,
// once false, stay false.
template <typename T, typename Predicate>
T Largest(T low, T high, Predicate holds) {
  while (low < high) {
    const T middle = high - (high - low) / 2;
    if (holds(middle)) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_CORE_BINARY_SEARCH_H_
