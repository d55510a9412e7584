// Stands in for a header that Gloo's tcp/pair.h includes and Debian 12's package leaves out. It is
// searched for last, so the real one wins where there is one. Only the layout matters: a Pair has
// members of the second type, which nothing but the library touches.
#ifndef PLIMSOLL_CMAKE_MISSING_GLOO_COMMON_MEMORY_H_
#define PLIMSOLL_CMAKE_MISSING_GLOO_COMMON_MEMORY_H_

#include <memory>

namespace gloo {

template <typename T>
class NonOwningPtr;

template <typename T>
class WeakNonOwningPtr {
  std::weak_ptr<T> pointer_;
};

}  // namespace gloo

#endif  // PLIMSOLL_CMAKE_MISSING_GLOO_COMMON_MEMORY_H_
