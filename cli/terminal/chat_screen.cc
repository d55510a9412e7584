#include "cli/terminal/chat_screen.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "base/log.h"

namespace plimsoll {
namespace {

// Whole UTF-8 without what could drive a terminal. C0 and C1 controls are dropped, except tabs and
// newlines, and those that reorder text are spelled out.
std::string WithoutControls(std::string_view text) {
  std::string safe;
  for (const char byte : text) {
    if (safe.ends_with('\xC2') && static_cast<uint8_t>(byte) < 0xA0) {
      safe.pop_back();
    } else if (!absl::ascii_iscntrl(byte) || byte == '\n' || byte == '\t') {
      safe += byte;
    }
  }
  return Printable(safe, "\n\t");
}

// 0 if `stream` is no terminal. It is asked each time, since a window can be resized.
int TerminalColumns(std::FILE* stream) {
  winsize size{};
  return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

}  // namespace

ChatScreen::ChatScreen() : dim_(isatty(STDERR_FILENO) && std::getenv("NO_COLOR") == nullptr) {}

void ChatScreen::Note(std::string_view text) {
  EndLine();
  Print(stderr, std::string(text) + "\n");
  EndLine();
}

void ChatScreen::EndLine() {
  if (stream_ == nullptr) return;
  Write(wrapper_.Flush(TerminalColumns(stream_)));
  if (is_line_open_) std::fputc('\n', stream_);
  std::fflush(stream_);
  stream_ = nullptr;
  is_line_open_ = false;
  wrapper_ = {};
}

void ChatScreen::Print(std::FILE* stream, std::string_view text) {
  const std::string safe = WithoutControls(text);
  if (safe.empty()) return;
  if (stream_ != stream) EndLine();
  stream_ = stream;
  const int columns = TerminalColumns(stream);
  Write(columns > 0 ? wrapper_.Push(safe, columns) : safe);
}

void ChatScreen::Write(const std::string& text) {
  if (text.empty()) return;
  is_line_open_ = !text.ends_with('\n');
  const std::string line = text.substr(0, text.size() - (is_line_open_ ? 0 : 1));
  std::fputs((stream_ == stderr && dim_ ? "\033[2m" + line + "\033[0m" : line).c_str(), stream_);
  if (!is_line_open_) std::fputc('\n', stream_);
  std::fflush(stream_);
}

}  // namespace plimsoll
