#ifndef PLIMSOLL_TEXT_TOKENIZER_BPE_H_
#define PLIMSOLL_TEXT_TOKENIZER_BPE_H_

#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "text/tokenizer/vocabulary.h"

namespace plimsoll {

// The byte that a TokenKind::kByte token such as "<0x0A>" stands for.
std::optional<uint8_t> ByteOfToken(std::string_view spelling);

// Merges a word's characters into tokens, in time n log n. No merge yields a control token.
class Bpe {
 public:
  // Working memory, kept between words to spare allocations.
  struct Scratch {
    struct Symbol {
      int32_t token;           // Negative if its text has none.
      uint32_t offset, size;   // In the word. The size is 0 once merged into its left neighbour.
      int32_t previous, next;  // Negative at the ends.
    };
    struct Candidate {
      float rank;  // Lowest first.
      int32_t left;
      int32_t token;
      uint32_t size;  // Of the pair when it was proposed; if that has changed, this is stale.
    };
    std::vector<Symbol> symbols;
    std::vector<Candidate> heap;
  };

  // `vocabulary.tokens` must outlive this.
  explicit Bpe(const Vocabulary& vocabulary);

  void Encode(std::string_view word, Scratch& scratch, std::vector<int32_t>& tokens) const;

 private:
  struct Result {
    float rank;
    int32_t token;
  };

  int32_t Find(std::string_view spelling) const;
  bool HasByteTokens(std::string_view text) const;
  void SplitCharacters(std::string_view word, Scratch& scratch) const;
  void Propose(std::string_view word, int32_t left, Scratch& scratch) const;
  void MergeProposed(std::string_view word, Scratch& scratch) const;
  void Emit(std::string_view word, const Scratch& scratch, std::vector<int32_t>& tokens) const;

  const Vocabulary& vocabulary_;
  absl::flat_hash_map<std::string_view, int32_t> ids_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Result> merges_;
  std::array<int32_t, 256> byte_tokens_;
  std::bitset<256 * 256> adjacent_bytes_;  // The pairs that occur inside some token.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_TOKENIZER_BPE_H_
