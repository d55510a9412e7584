#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <charconv>

#include "text/utf8.h"

namespace plimsoll {
namespace {

constexpr int32_t kNone = -1;
constexpr size_t kLongWordBytes = 4096;

using Symbol = Bpe::Scratch::Symbol;
using Candidate = Bpe::Scratch::Candidate;

constexpr auto kMergesLater = [](const Candidate& a, const Candidate& b) {
  return a.rank != b.rank ? a.rank > b.rank : a.left > b.left;
};

size_t PairIndex(uint8_t first, uint8_t second) { return first * 256 + second; }

// A text can be one word, and vectors that doubled their way to its size would take up to three
// times the memory. The heap has room for one candidate a symbol, and an eighth more for stale
// ones.
void ReserveFor(std::string_view word, Bpe::Scratch& scratch) {
  size_t characters = word.size();
  if (word.size() > kLongWordBytes) {
    characters = word.size() - std::ranges::count_if(word, IsContinuationByte);
  }
  scratch.symbols.reserve(characters);
  scratch.heap.reserve(characters + characters / 8 + 1);
}

// Whether one of the pair has been merged since it was proposed.
bool IsStale(const Candidate& candidate, const std::vector<Symbol>& symbols) {
  const Symbol& left = symbols[candidate.left];
  return left.size == 0 || left.next == kNone ||
         left.size + symbols[left.next].size != candidate.size;
}

void Push(const Candidate& candidate, Bpe::Scratch& scratch) {
  std::vector<Candidate>& heap = scratch.heap;
  if (heap.size() == heap.capacity()) {
    std::erase_if(heap, [&](const Candidate& old) { return IsStale(old, scratch.symbols); });
    std::ranges::make_heap(heap, kMergesLater);
  }
  heap.push_back(candidate);
  std::ranges::push_heap(heap, kMergesLater);
}

}  // namespace

std::optional<uint8_t> ByteOfToken(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return {};
  uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return {};
  return byte;
}

Bpe::Bpe(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {
  byte_tokens_.fill(kNone);
  ids_.reserve(vocabulary.tokens.size());
  for (int32_t id = 0; id < std::ssize(vocabulary.tokens); ++id) {
    const VocabularyEntry& token = vocabulary.tokens[id];
    if (token.kind == TokenKind::kNormal) ids_[token.spelling] = id;
    if (token.kind == TokenKind::kAdded) ids_.try_emplace(token.spelling, id);
    for (size_t i = 1; i < token.spelling.size(); ++i) {
      adjacent_bytes_.set(PairIndex(token.spelling[i - 1], token.spelling[i]));
    }
    if (token.kind == TokenKind::kByte) {
      if (const auto byte = ByteOfToken(token.spelling)) byte_tokens_[*byte] = id;
    }
  }
  merges_.reserve(vocabulary.merges.size());
  for (size_t rank = 0; rank < vocabulary.merges.size(); ++rank) {
    const Merge& merge = vocabulary.merges[rank];
    const int32_t left = Find(merge.left);
    const int32_t right = Find(merge.right);
    const int32_t merged = Find(merge.left + merge.right);
    if (left == kNone || right == kNone || merged == kNone) continue;
    merges_[{left, right}] = {static_cast<float>(rank), merged};
  }
}

void Bpe::Encode(std::string_view word, Scratch& scratch, std::vector<int32_t>& tokens) const {
  if (const int32_t whole = vocabulary_.prefer_whole_words ? Find(word) : kNone; whole != kNone) {
    tokens.push_back(whole);
    return;
  }
  ReserveFor(word, scratch);
  SplitCharacters(word, scratch);
  // A SentencePiece word is a whole text. Merging each part that no token can span by itself gives
  // the same result with a small heap.
  std::vector<Symbol>& symbols = scratch.symbols;
  for (int32_t index = 0; index < std::ssize(symbols); ++index) {
    Symbol& symbol = symbols[index];
    if (symbol.next != kNone && adjacent_bytes_[PairIndex(word[symbol.offset + symbol.size - 1],
                                                          word[symbols[symbol.next].offset])]) {
      Propose(word, index, scratch);
      continue;
    }
    if (symbol.next != kNone) symbols[symbol.next].previous = kNone;
    symbol.next = kNone;
    MergeProposed(word, scratch);
  }
  if (word.size() > kLongWordBytes) scratch.heap.shrink_to_fit();  // Room for `tokens` to grow.
  Emit(word, scratch, tokens);
}

void Bpe::MergeProposed(std::string_view word, Scratch& scratch) const {
  auto& [symbols, heap] = scratch;
  while (!heap.empty()) {
    std::ranges::pop_heap(heap, kMergesLater);
    const Candidate best = heap.back();
    heap.pop_back();
    if (IsStale(best, symbols)) continue;
    Symbol& left = symbols[best.left];
    Symbol& right = symbols[left.next];
    left.token = best.token;
    left.size = best.size;
    left.next = right.next;
    right.size = 0;
    if (left.next != kNone) symbols[left.next].previous = best.left;
    if (left.previous != kNone) Propose(word, left.previous, scratch);
    Propose(word, best.left, scratch);
  }
}

int32_t Bpe::Find(std::string_view spelling) const {
  const auto found = ids_.find(spelling);
  return found == ids_.end() ? kNone : found->second;
}

bool Bpe::HasByteTokens(std::string_view text) const {
  return std::ranges::all_of(text, [&](uint8_t byte) { return byte_tokens_[byte] != kNone; });
}

void Bpe::SplitCharacters(std::string_view word, Scratch& scratch) const {
  std::vector<Symbol>& symbols = scratch.symbols;
  symbols.clear();
  for (uint32_t offset = 0, size = 0; offset < word.size(); offset += size) {
    size = CharacterAt(word, offset).size;
    const std::string_view character = word.substr(offset, size);
    const int32_t token = Find(character);
    if (token == kNone && !vocabulary_.unknown_token && !HasByteTokens(character)) continue;
    const auto index = static_cast<int32_t>(symbols.size());
    symbols.push_back({token, offset, size, index - 1, index + 1});
  }
  if (!symbols.empty()) symbols.back().next = kNone;
}

void Bpe::Propose(std::string_view word, int32_t left, Scratch& scratch) const {
  const Symbol& first = scratch.symbols[left];
  if (first.next == kNone) return;
  const Symbol& second = scratch.symbols[first.next];
  const uint32_t size = first.size + second.size;
  if (vocabulary_.merge_by_score) {
    const int32_t token = Find(word.substr(first.offset, size));
    if (token == kNone) return;
    Push({-vocabulary_.tokens[token].score, left, token, size}, scratch);
  } else {
    const auto found = merges_.find({first.token, second.token});
    if (found == merges_.end()) return;
    Push({found->second.rank, left, found->second.token, size}, scratch);
  }
}

void Bpe::Emit(std::string_view word, const Scratch& scratch, std::vector<int32_t>& tokens) const {
  bool after_unknown = false;
  for (const Symbol& symbol : scratch.symbols) {
    if (symbol.size == 0) continue;
    const std::string_view text = word.substr(symbol.offset, symbol.size);
    const bool unknown = symbol.token == kNone && !HasByteTokens(text);
    if (unknown) {
      if (!after_unknown || !vocabulary_.fuse_unknown) tokens.push_back(*vocabulary_.unknown_token);
    } else if (symbol.token == kNone) {
      for (const uint8_t byte : text) tokens.push_back(byte_tokens_[byte]);
    } else {
      tokens.push_back(symbol.token);
    }
    after_unknown = unknown;
  }
}

}  // namespace plimsoll
