#include "cli/terminal/word_wrapper.h"

#include <cwchar>
#include <utility>

#include "text/utf8.h"

namespace plimsoll {

std::string WordWrapper::Push(std::string_view text, int columns) {
  std::string shown;
  while (!text.empty()) {
    const Character character = CharacterAt(text, 0);
    const std::string_view bytes = text.substr(0, character.size);
    text.remove_prefix(character.size);
    if (bytes == "\n") {
      shown += Flush(columns) + '\n';
      blanks_.clear();
      column_ = 0;
      is_first_word_ = true;
    } else if (bytes == " " || bytes == "\t") {
      shown += Flush(columns);
      blanks_ += bytes;
    } else {
      // The locale may not know the character.
      const int known = wcwidth(static_cast<wchar_t>(character.code));
      const int width = known < 0 ? 1 : known;
      // Scripts of wide characters have no spaces, and may break anywhere.
      if (width > 1 || word_columns_ + width > columns) shown += Flush(columns);
      word_ += bytes;
      word_columns_ += width;
    }
  }
  return shown;
}

std::string WordWrapper::Flush(int columns) {
  if (word_.empty()) return {};
  constexpr int kTabColumns = 8;
  if (std::exchange(is_first_word_, false)) in_code_ ^= word_.starts_with("```");
  int start = column_;
  for (const char blank : blanks_) start += blank == '\t' ? kTabColumns - start % kTabColumns : 1;
  const bool breaks = !in_code_ && column_ > 0 && start + word_columns_ > columns;
  column_ = (breaks ? 0 : start) + std::exchange(word_columns_, 0);
  const std::string blanks = std::exchange(blanks_, {});
  return (breaks ? "\n" : blanks) + std::exchange(word_, {});
}

}  // namespace plimsoll
