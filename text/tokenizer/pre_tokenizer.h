#ifndef PLIMSOLL_TEXT_TOKENIZER_PRE_TOKENIZER_H_
#define PLIMSOLL_TEXT_TOKENIZER_PRE_TOKENIZER_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "text/tokenizer/vocabulary.h"

namespace plimsoll {

inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kPunctuationRunPattern = R"([\p{P}$+<=>^~|`]+)";

// Undoes TextStep::kSpellBytes. Empty if `spelling` has a character that stands for no byte.
std::optional<std::string> UnspellBytes(std::string_view spelling);
std::string SpellBytes(std::string_view text);  // The other way.

// Runs a vocabulary's steps, which turn text into words. Immutable.
class PreTokenizer {
 public:
  using WordSink = std::function<void(std::string_view word)>;

  static absl::StatusOr<PreTokenizer> Create(const std::vector<TextStep>& steps);

  // `text` is valid UTF-8; `at_start` says that no token comes before it.
  absl::Status ForEachWord(std::string_view text, bool at_start, const WordSink& sink) const;

 private:
  struct Pattern;
  struct Stage {
    TextStep step;
    std::shared_ptr<const Pattern> pattern;  // For the steps that split.
  };
  class Run;

  std::vector<Stage> stages_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_TOKENIZER_PRE_TOKENIZER_H_
