#ifndef PLIMSOLL_CLI_TERMINAL_CHAT_SCREEN_H_
#define PLIMSOLL_CLI_TERMINAL_CHAT_SCREEN_H_

#include <cstdio>
#include <string>
#include <string_view>

#include "cli/terminal/word_wrapper.h"

namespace plimsoll {

// Keeps a chat's answers on stdout, and everything else on stderr and on lines of its own. Nothing
// that it is given can drive the terminal. On a terminal, lines break between words.
class ChatScreen {
 public:
  ChatScreen();

  void Answer(std::string_view text) { Print(stdout, text); }
  void Aside(std::string_view text) { Print(stderr, text); }
  void Note(std::string_view text);
  void EndLine();

 private:
  void Print(std::FILE* stream, std::string_view text);
  void Write(const std::string& text);

  const bool dim_;
  std::FILE* stream_ = nullptr;  // That was last printed to. Null after EndLine.
  bool is_line_open_ = false;
  WordWrapper wrapper_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_TERMINAL_CHAT_SCREEN_H_
