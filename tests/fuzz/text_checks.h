#ifndef PLIMSOLL_TESTS_FUZZ_TEXT_CHECKS_H_
#define PLIMSOLL_TESTS_FUZZ_TEXT_CHECKS_H_

#include <optional>
#include <string>
#include <string_view>

#include "tests/fuzz/fuzzer.h"
#include "text/reply/text_stream.h"
#include "text/text_model.h"
#include "text/utf8.h"

namespace plimsoll {

// Loads the tokenizer, and takes `text` to tokens and back.
inline void ExerciseTokenizer(const TextAssets& assets, std::string_view text) {
  const absl::StatusOr<TextModel> model = LoadTextModel(assets, std::nullopt);
  if (!Accepted(model)) return;
  for (const bool special : {false, true}) {
    const auto tokens = model->tokenizer.Encode(text, {special, special});
    if (!Accepted(tokens)) return;
    TextStream stream;
    std::string decoded;
    for (const int32_t token : *tokens) {
      Require(token >= 0 && token < model->tokenizer.size(), "a token is in the vocabulary");
      decoded += stream.Push(model->tokenizer.Piece(token));
    }
    Require(CheckUtf8(decoded + stream.Finish()).ok(), "a reply is UTF-8");
  }
}

}  // namespace plimsoll

#endif  // PLIMSOLL_TESTS_FUZZ_TEXT_CHECKS_H_
