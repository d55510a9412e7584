#ifndef PLIMSOLL_TEXT_REPLY_JSON_DRAFT_H_
#define PLIMSOLL_TEXT_REPLY_JSON_DRAFT_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "text/reply/reply_text.h"

namespace plimsoll {

// Follows an object of arguments while a model writes it, and spells it as the finished call will
// be spelled. It leaves out the last brace, and falls silent at anything that it is unsure of.
class JsonDraft {
 public:
  // The object's first brace is at `offset`. Only Gemma 4 has strings between quote tokens.
  JsonDraft(size_t offset, bool is_gemma) : offset_(offset), is_gemma_(is_gemma) {}

  // What `text` adds to the JSON. Each `text` starts with the one before.
  std::string Advance(const ReplyText& text);

 private:
  // Each takes what it can at `offset_`, and returns whether there may be more to take.
  bool ReadStructure(const ReplyText& text, std::string& json);
  bool ReadWord(std::string_view rest, std::string& json);
  bool ReadString(const ReplyText& text, std::string& json);
  bool ReadEscape(std::string_view rest, std::string& decoded);

  void StartItem(std::string_view start, size_t size, std::string& json);

  size_t offset_;
  bool is_gemma_;
  int depth_ = 0;
  bool awaits_key_ = false;   // An object has just been opened.
  bool has_comma_ = false;    // It is held back, since a closing bracket would drop it.
  std::string_view quote_;    // That ends the open string. Empty outside one.
  bool needs_token_ = false;  // To end it.
};

// `text` as it stands between the quotes of a call's JSON.
std::string JsonEscaped(std::string_view text);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_JSON_DRAFT_H_
