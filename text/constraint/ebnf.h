// Writing a grammar in xgrammar's EBNF. An "expression" is any text that can stand as one element
// of a sequence there.
#ifndef PLIMSOLL_TEXT_CONSTRAINT_EBNF_H_
#define PLIMSOLL_TEXT_CONSTRAINT_EBNF_H_

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace plimsoll {

inline constexpr size_t kMaxGrammarBytes = size_t{1} << 20;
inline constexpr int kEndless = -1;  // As the most times that something repeats.

class Ebnf {
 public:
  // Our rules' names start alike, so a client's grammar can stand beside them.
  static constexpr char kRoot[] = "plimsoll.root";

  static std::string Literal(std::string_view text);
  static std::string Regex(std::string_view regex);
  static std::string AnyOf(const std::vector<std::string>& sequences);
  // `sequence`, from `least` to `most` times.
  static std::string Repeated(std::string_view sequence, int least, int most);

  // A name for a rule that is defined later, as a recursive one must be.
  std::string NewName();
  void Define(std::string_view name, std::string_view body);
  // Returns the rule's name. Equal rules are written once, so they share their masks. `options` is
  // empty or as in "[max_chars=5]".
  std::string Rule(const std::string& body, const std::string& options = "");
  // Any text that has none of `marks`, and no control token.
  std::string TextWithout(const std::vector<std::string_view>& marks);

  // Fails once the text has passed kMaxGrammarBytes. Whatever writes in a loop must look.
  absl::Status status() const;
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  int names_ = 0;
  std::map<std::string, std::string> names_by_rule_;
};

// What xgrammar is told that a control token or a marker is spelled like, before its id. This is
// not UTF-8, so no character matches it, and only a rule that names the token allows it.
inline constexpr std::string_view kHiddenSpelling = "\xFF\x01";

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_CONSTRAINT_EBNF_H_
