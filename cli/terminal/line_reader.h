// Reading a person's turns from stdin, and their Ctrl-C.
#ifndef PLIMSOLL_CLI_TERMINAL_LINE_READER_H_
#define PLIMSOLL_CLI_TERMINAL_LINE_READER_H_

#include <csignal>
#include <memory>
#include <optional>
#include <string>

namespace plimsoll {

// While one exists, SIGINT does not end the process but is kept for Take. One at a time.
class Interrupts {
 public:
  Interrupts();
  Interrupts(const Interrupts&) = delete;
  ~Interrupts();

  // Whether SIGINT has come since the last call, waiting up to `wait_ms` for it.
  bool Take(int wait_ms) const;
  // Waits for stdin to be readable. False if SIGINT came first.
  bool AwaitInput() const;

 private:
  struct sigaction previous_action_;
  sigset_t previous_mask_;
};

// On a terminal, offers editing and recall. Use it from the thread that made it.
class LineReader {
 public:
  explicit LineReader(const Interrupts& interrupts);
  ~LineReader();

  bool interactive() const { return editor_ != nullptr; }

  // One line without its ending; on a terminal several, if they were pasted together or joined by
  // a final backslash. Ctrl-C discards what was typed. Nothing at the end of input, or for Ctrl-C
  // when nothing was typed.
  std::optional<std::string> Read();

 private:
  class Input;
  class Editor;

  std::unique_ptr<Input> input_;
  std::unique_ptr<Editor> editor_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_TERMINAL_LINE_READER_H_
