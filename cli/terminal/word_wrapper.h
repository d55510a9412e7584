#ifndef PLIMSOLL_CLI_TERMINAL_WORD_WRAPPER_H_
#define PLIMSOLL_CLI_TERMINAL_WORD_WRAPPER_H_

#include <string>
#include <string_view>

namespace plimsoll {

// Breaks text that arrives in pieces into lines, between words. Code between fences of ``` is left
// alone, so that it can be copied.
class WordWrapper {
 public:
  // What can be shown now in so many columns. `text` is whole UTF-8. A word is held until it ends.
  std::string Push(std::string_view text, int columns);
  // The word that is held.
  std::string Flush(int columns);

 private:
  int column_ = 0;      // Of what has been shown.
  std::string blanks_;  // Before the held word. Dropped if the line breaks there.
  std::string word_;
  int word_columns_ = 0;
  bool is_first_word_ = true;  // Of a line that the text itself began.
  bool in_code_ = false;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_TERMINAL_WORD_WRAPPER_H_
