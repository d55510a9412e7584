// A tokenizer as plain data, the same whether it came from a GGUF or from tokenizer.json.
#ifndef PLIMSOLL_TEXT_TOKENIZER_VOCABULARY_H_
#define PLIMSOLL_TEXT_TOKENIZER_VOCABULARY_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll {

// SentencePiece's spelling of a space.
inline constexpr std::string_view kSpaceMark = "\u2581";

enum class TokenKind : uint8_t {
  kUnused,   // Padding: never read, and prints nothing.
  kNormal,   // Reached by merging.
  kByte,     // "<0x0A>": a byte of a character that has no token.
  kAdded,    // Found in the text before anything else is done to it.
  kControl,  // The same, but only where the text's author may write one.
};

struct VocabularyEntry {
  std::string spelling;  // As in the file: "Ġthe" or "▁the".
  TokenKind kind = TokenKind::kUnused;
  float score = 0;
  bool strips_left = false;  // An added or control token swallows the white space on that side.
  bool strips_right = false;
};

// One stage on the way from text to the words that are merged.
struct TextStep {
  enum Kind : uint8_t {
    kNfc,
    kMarkSpaces,           // Each space becomes kSpaceMark.
    kSpellBytes,           // Each byte becomes a printable character, as in GPT-2.
    kPrepend,              // `argument` goes in front,
    kEnsurePrefix,         // or only if it is not there,
    kEnsurePrefixAtStart,  // and then only at the start of the whole text.
    kSplit,                // Matches of the pattern `argument`, and the gaps between, go on apart.
    kKeepMatches,          // Only the matches go on.
  };
  Kind kind;
  std::string argument;
};

struct Merge {
  std::string left, right;

  // From "left right", as both file formats write it.
  static Merge Parse(std::string_view line) {
    const size_t space = line.find(' ', 1);
    if (space == std::string_view::npos) return {std::string(line), ""};
    return {std::string(line.substr(0, space)), std::string(line.substr(space + 1))};
  }
};

struct Vocabulary {
  std::vector<VocabularyEntry> tokens;  // By id.
  std::vector<TextStep> steps;
  std::vector<Merge> merges;        // Best first.
  bool merge_by_score = false;      // Instead, any pair that spells a token; highest score first.
  bool prefer_whole_words = false;  // A word that is a token skips merging.
  // Stands for a character with neither a token nor byte tokens. Without it, that is dropped.
  std::optional<int32_t> unknown_token;
  bool fuse_unknown = false;
  std::vector<int32_t> prefix, suffix;  // What EncodeOptions::add_special adds.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_TOKENIZER_VOCABULARY_H_
