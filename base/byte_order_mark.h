#ifndef PLIMSOLL_BASE_BYTE_ORDER_MARK_H_
#define PLIMSOLL_BASE_BYTE_ORDER_MARK_H_

#include <string_view>

namespace plimsoll {

// Editors on Windows start a UTF-8 file with one.
inline std::string_view WithoutByteOrderMark(std::string_view text) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

}  // namespace plimsoll

#endif  // PLIMSOLL_BASE_BYTE_ORDER_MARK_H_
