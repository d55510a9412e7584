#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <bitset>
#include <functional>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/vocabulary.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

// Leaves room in Bpe's 32-bit offsets for a text to treble as it is respelled.
constexpr size_t kMaxTextBytes = size_t{512} << 20;

bool IsFoundWhole(const VocabularyEntry& token) {
  return (token.kind == TokenKind::kAdded || token.kind == TokenKind::kControl) &&
         !token.spelling.empty() && CheckUtf8(token.spelling).ok();
}

// The added and control tokens, as a trie.
class AddedTokens {
 public:
  explicit AddedTokens(const std::vector<VocabularyEntry>& tokens) {
    for (int32_t id = 0; id < std::ssize(tokens); ++id) {
      if (!IsFoundWhole(tokens[id])) continue;
      first_bytes_.set(static_cast<uint8_t>(tokens[id].spelling[0]));
      size_t node = 0;
      for (const char byte : tokens[id].spelling) {
        const auto [edge, is_new] = edges_.try_emplace({node, byte}, ends_.size());
        if (is_new) ends_.emplace_back();
        node = edge->second;
      }
      ends_[node] = id;
    }
  }

  // The longest that starts `text`, among those that `accept` takes.
  template <typename Accept>
  std::optional<int32_t> Longest(std::string_view text, const Accept& accept) const {
    std::optional<int32_t> longest;
    if (text.empty() || !first_bytes_[static_cast<uint8_t>(text[0])]) return longest;
    size_t node = 0;
    for (const char byte : text) {
      const auto edge = edges_.find({node, byte});
      if (edge == edges_.end()) break;
      node = edge->second;
      if (ends_[node] && accept(*ends_[node])) longest = ends_[node];
    }
    return longest;
  }

 private:
  std::bitset<256> first_bytes_;
  absl::flat_hash_map<std::pair<size_t, char>, size_t> edges_;
  std::vector<std::optional<int32_t>> ends_{1};  // By node: the token that ends there.
};

std::string PieceOf(const VocabularyEntry& token, bool byte_level) {
  if (token.kind == TokenKind::kUnused) return "";
  if (token.kind == TokenKind::kControl) return token.spelling;
  if (token.kind == TokenKind::kByte) {
    if (const auto byte = ByteOfToken(token.spelling)) return {static_cast<char>(*byte)};
  }
  if (!byte_level) return absl::StrReplaceAll(token.spelling, {{kSpaceMark.data(), " "}});
  if (token.kind == TokenKind::kAdded) return token.spelling;
  return UnspellBytes(token.spelling).value_or(token.spelling);
}

size_t SkipSpaceLeft(std::string_view text, size_t offset, size_t limit) {
  while (offset > limit && IsWhiteSpace(CharacterBefore(text, offset).code)) {
    offset -= CharacterBefore(text, offset).size;
  }
  return offset;
}

size_t SkipSpaceRight(std::string_view text, size_t offset) {
  while (offset < text.size() && IsWhiteSpace(CharacterAt(text, offset).code)) {
    offset += CharacterAt(text, offset).size;
  }
  return offset;
}

}  // namespace

class Tokenizer::Tables {
 public:
  // Whether the bytes at `offset` may be read as a control token.
  using ControlPolicy = std::function<bool(size_t offset, size_t size)>;

  Tables(Vocabulary source, PreTokenizer splitter)
      : vocabulary(std::move(source)),
        added(vocabulary.tokens),
        pre_tokenizer_(std::move(splitter)),
        bpe_(vocabulary) {
    vocabulary.merges = std::vector<Merge>();  // Bpe has its own, smaller form.
    const bool byte_level =
        std::ranges::count(vocabulary.steps, TextStep::kSpellBytes, &TextStep::kind) > 0;
    pieces.reserve(vocabulary.tokens.size());
    for (const VocabularyEntry& token : vocabulary.tokens)
      pieces.push_back(PieceOf(token, byte_level));
  }

  absl::Status Encode(std::string_view text, const ControlPolicy& allows_control,
                      std::vector<int32_t>& ids) const {
    if (text.size() > kMaxTextBytes) {
      return InvalidArgument("the text has {} bytes; the limit is {}", text.size(), kMaxTextBytes);
    }
    RETURN_IF_ERROR(CheckUtf8(text));
    Bpe::Scratch scratch;
    const PreTokenizer::WordSink merge = [&](auto word) { bpe_.Encode(word, scratch, ids); };
    size_t done = 0;
    const auto encode_up_to = [&](size_t end) {
      return pre_tokenizer_.ForEachWord(text.substr(done, end - done), done == 0, merge);
    };
    for (size_t offset = 0; offset < text.size();) {
      const std::optional<int32_t> id = added.Longest(text.substr(offset), [&](int32_t candidate) {
        const VocabularyEntry& token = vocabulary.tokens[candidate];
        return token.kind != TokenKind::kControl || allows_control(offset, token.spelling.size());
      });
      if (!id) {
        ++offset;
        continue;
      }
      const VocabularyEntry& token = vocabulary.tokens[*id];
      RETURN_IF_ERROR(encode_up_to(token.strips_left ? SkipSpaceLeft(text, offset, done) : offset));
      ids.push_back(*id);
      offset += token.spelling.size();
      if (token.strips_right) offset = SkipSpaceRight(text, offset);
      done = offset;
    }
    return encode_up_to(text.size());
  }

  Vocabulary vocabulary;
  AddedTokens added;
  std::vector<std::string> pieces;  // By id.

 private:
  PreTokenizer pre_tokenizer_;
  Bpe bpe_;
};

Tokenizer::Tokenizer(std::shared_ptr<const Tables> tables) : tables_(std::move(tables)) {}

absl::StatusOr<Tokenizer> Tokenizer::Create(Vocabulary vocabulary) {
  std::vector<int32_t> named = vocabulary.prefix;
  named.insert(named.end(), vocabulary.suffix.begin(), vocabulary.suffix.end());
  if (vocabulary.unknown_token) named.push_back(*vocabulary.unknown_token);
  for (const int32_t id : named) {
    if (id < 0 || id >= std::ssize(vocabulary.tokens)) {
      return InvalidArgument("special token {} is outside the vocabulary of {}", id,
                             vocabulary.tokens.size());
    }
  }
  ASSIGN_OR_RETURN(PreTokenizer pre_tokenizer, PreTokenizer::Create(vocabulary.steps));
  return Tokenizer(std::make_shared<Tables>(std::move(vocabulary), std::move(pre_tokenizer)));
}

absl::StatusOr<std::vector<int32_t>> Tokenizer::Encode(std::string_view text,
                                                       EncodeOptions options) const {
  const Vocabulary& vocabulary = tables_->vocabulary;
  std::vector<int32_t> ids;
  const auto allows_control = [&](size_t, size_t) { return options.parse_special; };
  RETURN_IF_ERROR(tables_->Encode(text, allows_control, ids));
  if (!options.add_special) return ids;
  const std::vector<int32_t>& prefix = vocabulary.prefix;
  if (std::ranges::mismatch(prefix, ids).in1 != prefix.end()) {
    ids.insert(ids.begin(), prefix.begin(), prefix.end());
  }
  ids.insert(ids.end(), vocabulary.suffix.begin(), vocabulary.suffix.end());
  return ids;
}

absl::StatusOr<std::vector<int32_t>> Tokenizer::Encode(const MarkedText& text) const {
  std::vector<int32_t> ids;
  const auto allows_control = [&](size_t offset, size_t size) {
    return text.AuthorOf(offset, size) == Author::kModel;
  };
  RETURN_IF_ERROR(tables_->Encode(text.str(), allows_control, ids));
  return ids;
}

std::string_view Tokenizer::Piece(int32_t token) const {
  if (token < 0 || token >= size()) return {};
  return tables_->pieces[token];
}

bool Tokenizer::IsControl(int32_t token) const {
  return token >= 0 && token < size() &&
         tables_->vocabulary.tokens[token].kind == TokenKind::kControl;
}

bool Tokenizer::IsAdded(int32_t token) const {
  return IsControl(token) || (token >= 0 && token < size() &&
                              tables_->vocabulary.tokens[token].kind == TokenKind::kAdded);
}

std::optional<int32_t> Tokenizer::bos() const {
  const std::vector<int32_t>& prefix = tables_->vocabulary.prefix;
  return prefix.empty() ? std::nullopt : std::optional(prefix.front());
}

int Tokenizer::size() const { return static_cast<int>(tables_->pieces.size()); }

std::optional<int32_t> Tokenizer::FindAdded(std::string_view text) const {
  return tables_->added.Longest(
      text, [&](int32_t id) { return tables_->vocabulary.tokens[id].spelling == text; });
}

}  // namespace plimsoll
