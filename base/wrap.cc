#include "base/wrap.h"

#include "absl/strings/str_split.h"
#include "base/log.h"

namespace plimsoll {

std::string Wrapped(std::string_view text, size_t indent) {
  constexpr size_t kColumns = 100;
  const std::string printable = Printable(text);
  std::string wrapped;
  size_t column = indent;
  for (const absl::string_view word : absl::StrSplit(printable, ' ', absl::SkipEmpty())) {
    if (!wrapped.empty()) {
      const bool is_full = column + 1 + word.size() > kColumns;
      wrapped += is_full ? "\n" + std::string(indent, ' ') : " ";
      column = is_full ? indent : column + 1;
    }
    wrapped.append(word.data(), word.size());
    column += word.size();
  }
  return wrapped;
}

}  // namespace plimsoll
