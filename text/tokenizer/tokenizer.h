#ifndef PLIMSOLL_TEXT_TOKENIZER_TOKENIZER_H_
#define PLIMSOLL_TEXT_TOKENIZER_TOKENIZER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "text/marked_text.h"

namespace plimsoll {

struct Vocabulary;

struct EncodeOptions {
  bool add_special = true;    // Add BOS and EOS, if the model asks for them; never a second BOS.
  bool parse_special = true;  // Read "<|im_start|>" and the like as control tokens.
};

// Byte-level or SentencePiece BPE. Immutable, so safe to share between threads; cheap to copy.
class Tokenizer {
 public:
  static absl::StatusOr<Tokenizer> Create(Vocabulary vocabulary);

  // Text that is not UTF-8 is InvalidArgument, naming the offset of the first bad byte.
  absl::StatusOr<std::vector<int32_t>> Encode(std::string_view text, EncodeOptions options) const;

  // Adds nothing, and reads control tokens only where the model wrote every byte of them.
  absl::StatusOr<std::vector<int32_t>> Encode(const MarkedText& text) const;

  // The token's raw bytes, which need not be whole characters; a control token's spelling. Empty
  // for an id past the vocabulary, as models pad theirs. Lives as long as the tokenizer.
  std::string_view Piece(int32_t token) const;

  bool IsControl(int32_t token) const;
  // Whether it is an added or a control token, which no merge yields.
  bool IsAdded(int32_t token) const;
  // The token that EncodeOptions::add_special puts first.
  std::optional<int32_t> bos() const;
  int size() const;

  // The control or added token that is spelled `text`.
  std::optional<int32_t> FindAdded(std::string_view text) const;

 private:
  class Tables;
  explicit Tokenizer(std::shared_ptr<const Tables> tables);

  std::shared_ptr<const Tables> tables_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_TOKENIZER_TOKENIZER_H_
