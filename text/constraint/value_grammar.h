// The grammar of a schema's values, in each of the ways that models write them.
#ifndef PLIMSOLL_TEXT_CONSTRAINT_VALUE_GRAMMAR_H_
#define PLIMSOLL_TEXT_CONSTRAINT_VALUE_GRAMMAR_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "text/constraint/ebnf.h"
#include "text/constraint/schema.h"

namespace plimsoll {

// Each returns an expression. An error is the rest of a sentence about the schema.

// On one line or indented. White space is bounded, so that a model cannot write it for ever.
absl::StatusOr<std::string> WriteJsonGrammar(const Schema& schema, Ebnf& grammar);

// {key:<|"|>text<|"|>}, with the keys in alphabetical order, as Gemma 4 is shown them.
// `quote_token` is the id of <|"|>, if the vocabulary has one.
absl::StatusOr<std::string> WriteGemmaGrammar(const Schema& schema, std::optional<int> quote_token,
                                              Ebnf& grammar);

// An object's members as Qwen's <parameter=key> elements. Their strings are bare, and all other
// values are JSON.
absl::StatusOr<std::string> WriteXmlGrammar(const Schema& schema, Ebnf& grammar);

// The same in GLM's elements. All but the last are expressions.
struct GlmTags {
  std::string before_key, before_value, after_value;
  bool are_tokens = false;
};
absl::StatusOr<std::string> WriteGlmGrammar(const Schema& schema, const GlmTags& tags,
                                            Ebnf& grammar);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_CONSTRAINT_VALUE_GRAMMAR_H_
