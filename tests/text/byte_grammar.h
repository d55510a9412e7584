// Constraints over a vocabulary of single bytes, for tests and the fuzzer.
#ifndef PLIMSOLL_TESTS_TEXT_BYTE_GRAMMAR_H_
#define PLIMSOLL_TESTS_TEXT_BYTE_GRAMMAR_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "text/constraint/reply_grammar.h"
#include "text/tokenizer/vocabulary.h"

namespace plimsoll {

// Token b is the byte b.
class ByteGrammars {
 public:
  static constexpr int32_t kEndToken = 256;
  static constexpr int kVocab = 257;

  absl::StatusOr<GrammarSource> Write(const Constraint& constraint,
                                      const std::vector<std::string>& tools_json = {},
                                      const ReplyFormat& format = {}) const {
    return WriteReplyGrammar({constraint,
                              {.is_required = !tools_json.empty()},
                              tools_json,
                              format,
                              {},
                              text_.tokenizer,
                              kVocab});
  }

  absl::StatusOr<Grammar> Compile(const Constraint& constraint) const {
    ASSIGN_OR_RETURN(const GrammarSource source, Write(constraint));
    return compiler.Compile(source);
  }

  static bool Matches(const Grammar& grammar, std::string_view text) {
    GrammarMatcher matcher(grammar);
    const auto allows = [&](int32_t token) {
      return (matcher.Mask().value()[token / 32] >> (token % 32) & 1) != 0;
    };
    for (const uint8_t byte : text) {
      if (!allows(byte) || !matcher.Accept(byte).value()) return false;
    }
    return allows(kEndToken);
  }

 private:
  static TextModel ByteText() {
    Vocabulary vocabulary;
    for (int byte = 0; byte < kEndToken; ++byte) {
      vocabulary.tokens.push_back({fmt::format("<0x{:02X}>", byte), TokenKind::kByte});
    }
    vocabulary.tokens.push_back({"<eos>", TokenKind::kControl});
    return {.tokenizer = Tokenizer::Create(std::move(vocabulary)).value(),
            .end_tokens = {kEndToken}};
  }

  const TextModel text_ = ByteText();

 public:
  const GrammarCompiler compiler{text_, kVocab, /*shared_bytes=*/1 << 20};
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TESTS_TEXT_BYTE_GRAMMAR_H_
