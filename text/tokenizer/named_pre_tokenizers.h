// A GGUF does not describe its pre-tokenizer; it names one, in `tokenizer.ggml.pre`.
#ifndef PLIMSOLL_TEXT_TOKENIZER_NAMED_PRE_TOKENIZERS_H_
#define PLIMSOLL_TEXT_TOKENIZER_NAMED_PRE_TOKENIZERS_H_

#include <array>
#include <string_view>

#include "absl/status/statusor.h"

namespace plimsoll {

struct NamedPreTokenizer {
  std::array<std::string_view, 8> names;
  std::array<std::string_view, 6> patterns;  // Each splits the pieces that the one before left.
  bool nfc = false;
  bool prefer_whole_words = false;
  bool add_bos = false;  // Unless the file says otherwise.
};

// The error lists the names that are known.
absl::StatusOr<NamedPreTokenizer> FindPreTokenizer(std::string_view name);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_TOKENIZER_NAMED_PRE_TOKENIZERS_H_
