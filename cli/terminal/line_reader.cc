#include "cli/terminal/line_reader.h"

#include <histedit.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <clocale>
#include <cstdio>
#include <cwchar>
#include <string_view>

#include "base/byte_order_mark.h"

namespace plimsoll {
namespace {

// Any thread may take the signal, so the handler cannot count on interrupting a read. Never
// closed, because a handler may still be running on another thread.
int interrupt_event = -1;

void OnInterrupt(int) { eventfd_write(interrupt_event, 1); }

int resume_event = -1;  // The same, for SIGCONT.

void OnResume(int) { eventfd_write(resume_event, 1); }

bool TakeResume() {
  eventfd_t count;
  return eventfd_read(resume_event, &count) == 0;
}

constexpr char kMarkPastes[] = "\033[?2004h";  // Asks the terminal to mark what is pasted.

}  // namespace

Interrupts::Interrupts() {
  if (interrupt_event < 0) interrupt_event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  struct sigaction action = {};
  action.sa_handler = OnInterrupt;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, &previous_action_);
  sigset_t interrupt;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  pthread_sigmask(SIG_UNBLOCK, &interrupt, &previous_mask_);
}

Interrupts::~Interrupts() {
  pthread_sigmask(SIG_SETMASK, &previous_mask_, nullptr);
  sigaction(SIGINT, &previous_action_, nullptr);
}

bool Interrupts::Take(int wait_ms) const {
  pollfd event{.fd = interrupt_event, .events = POLLIN};
  poll(&event, 1, wait_ms);
  eventfd_t count;
  return eventfd_read(interrupt_event, &count) == 0;
}

bool Interrupts::AwaitInput() const {
  pollfd watched[] = {{.fd = STDIN_FILENO, .events = POLLIN},
                      {.fd = interrupt_event, .events = POLLIN}};
  while (poll(watched, 2, -1) < 0 && errno == EINTR) continue;
  return !Take(/*wait_ms=*/0);
}

class LineReader::Input {
 public:
  explicit Input(const Interrupts& interrupts) : interrupts_(interrupts) {}

  // Nothing at the end of input or on Ctrl-C.
  std::optional<char> NextByte() {
    interrupted_ = false;
    if (unread_.empty()) {
      interrupted_ = !interrupts_.AwaitInput();
      const ssize_t count = interrupted_ ? 0 : read(STDIN_FILENO, buffer_, sizeof(buffer_));
      if (count <= 0) return std::nullopt;
      unread_ = std::string_view(buffer_, count);
    }
    const char byte = unread_.front();
    unread_.remove_prefix(1);
    return byte;
  }

  std::optional<std::string> NextLine() {
    std::string line;
    std::optional<char> byte;
    while ((byte = NextByte()) && *byte != '\n') line += *byte;
    if (interrupted_ || (!byte && line.empty())) return std::nullopt;
    if (line.ends_with('\r')) line.pop_back();
    return std::string(WithoutByteOrderMark(line));
  }

  bool has_unread() const { return !unread_.empty(); }
  bool interrupted() const { return interrupted_; }

 private:
  const Interrupts& interrupts_;
  char buffer_[4096];
  std::string_view unread_;
  bool interrupted_ = false;
};

// libedit, drawing on stderr.
class LineReader::Editor {
 public:
  explicit Editor(Input& input)
      : input_(input),
        utf8_(newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)),
        previous_locale_(uselocale(utf8_)),
        line_(el_init("plimsoll", stdin, stderr, stderr)),
        history_(history_init()) {
    constexpr int kRecalledTurns = 1000;
    HistEvent ignored;
    history(history_, &ignored, H_SETSIZE, kRecalledTurns);
    history(history_, &ignored, H_SETUNIQUE, 1);
    el_set(line_, EL_CLIENTDATA, this);
    el_set(line_, EL_EDITOR, "emacs");
    el_set(line_, EL_HIST, history, history_);
    el_set(line_, EL_PROMPT, Prompt);
    el_wset(line_, EL_GETCFN, NextCharacter);
    el_set(line_, EL_ADDFN, "paste-start", "", SetPasting<true>);
    el_set(line_, EL_ADDFN, "paste-end", "", SetPasting<false>);
    for (const auto& [keys, command] : kBindings) el_set(line_, EL_BIND, keys, command, nullptr);
    if (resume_event < 0) resume_event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct sigaction action = {};
    action.sa_handler = OnResume;
    action.sa_flags = SA_RESTART;
    sigaction(SIGCONT, &action, &previous_resume_action_);
  }

  ~Editor() {
    sigaction(SIGCONT, &previous_resume_action_, nullptr);
    el_end(line_);
    history_end(history_);
    uselocale(previous_locale_);
    if (utf8_ != nullptr) freelocale(utf8_);
  }

  std::optional<std::string> Read() {
    TakeResume();  // One during an answer leaves nothing to redraw.
    std::fputs(kMarkPastes, stderr);
    std::optional<std::string> turn = ReadTurn();
    std::fputs("\033[?2004l", stderr);
    HistEvent ignored;
    if (turn && !turn->empty()) history(history_, &ignored, H_ENTER, turn->c_str());
    return turn;
  }

 private:
  static constexpr std::pair<const char*, const char*> kBindings[] = {
      {"\033[200~", "paste-start"},  {"\033[201~", "paste-end"},
      {"^I", "ed-insert"},           {"^R", "em-inc-search-prev"},
      {"^W", "ed-delete-prev-word"}, {"\033[3~", "ed-delete-next-char"},
      {"\033[1~", "ed-move-to-beg"}, {"\033[4~", "ed-move-to-end"},
  };

  static Editor& Of(EditLine* line) {
    void* editor = nullptr;
    el_get(line, EL_CLIENTDATA, &editor);
    return *static_cast<Editor*>(editor);
  }

  static const char* Prompt(EditLine* line) {
    return Of(line).earlier_lines_.empty() ? "> " : ". ";
  }

  template <bool kPasting>
  static unsigned char SetPasting(EditLine* line, int) {
    Of(line).pasting_ = kPasting;
    return CC_NORM;
  }

  // Returns at a key or Ctrl-C. After Ctrl-Z and `fg` the terminal is as the shell left it, so
  // this takes it back and draws the line again.
  void AwaitKey() {
    while (!input_.has_unread()) {
      pollfd watched[] = {{.fd = STDIN_FILENO, .events = POLLIN},
                          {.fd = interrupt_event, .events = POLLIN},
                          {.fd = resume_event, .events = POLLIN}};
      while (poll(watched, 3, -1) < 0 && errno == EINTR) continue;
      if (!TakeResume()) return;
      el_set(line_, EL_PREP_TERM, 0);  // Otherwise libedit believes that its modes are still set.
      el_set(line_, EL_PREP_TERM, 1);
      std::fputs(kMarkPastes, stderr);
      std::fputs("\r\033[K", stderr);
      el_set(line_, EL_REFRESH);
    }
  }

  // 1 for a character, 0 to give up on the line.
  static int NextCharacter(EditLine* line, wchar_t* character) {
    Editor& editor = Of(line);
    editor.AwaitKey();
    std::mbstate_t state{};
    while (const std::optional<char> byte = editor.input_.NextByte()) {
      const auto length = static_cast<ssize_t>(std::mbrtowc(character, &*byte, 1, &state));
      if (length >= 0) return 1;
      if (length == -1) state = {};  // Not UTF-8, so dropped.
    }
    const LineInfoW& typed = *el_wline(line);
    editor.abandoned_text_ = typed.lastchar != typed.buffer || !editor.earlier_lines_.empty();
    return 0;
  }

  std::optional<std::string> ReadTurn() {
    earlier_lines_.clear();
    pasting_ = false;
    while (true) {
      el_resize(line_);
      int length = 0;
      const char* typed = el_gets(line_, &length);
      if (typed == nullptr) {
        std::fputs("\n", stderr);
        if (input_.interrupted() && abandoned_text_) return "";
        return std::nullopt;
      }
      std::string line = typed;
      if (line.ends_with('\n')) line.pop_back();
      if (!pasting_) {
        if (!line.ends_with('\\')) return earlier_lines_ + line;
        line.pop_back();
      }
      earlier_lines_ += line + '\n';
    }
  }

  Input& input_;
  const locale_t utf8_;
  const locale_t previous_locale_;
  EditLine* const line_;
  History* const history_;
  struct sigaction previous_resume_action_;
  std::string earlier_lines_;  // Of the turn being typed.
  bool pasting_ = false;
  bool abandoned_text_ = false;
};

LineReader::LineReader(const Interrupts& interrupts) : input_(std::make_unique<Input>(interrupts)) {
  if (isatty(STDIN_FILENO) && isatty(STDERR_FILENO)) editor_ = std::make_unique<Editor>(*input_);
}

LineReader::~LineReader() = default;

std::optional<std::string> LineReader::Read() {
  return editor_ ? editor_->Read() : input_->NextLine();
}

}  // namespace plimsoll
