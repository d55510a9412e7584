// Compiling a grammar for a vocabulary, and matching tokens against it. Only this knows xgrammar.
#ifndef PLIMSOLL_TEXT_CONSTRAINT_GRAMMAR_H_
#define PLIMSOLL_TEXT_CONSTRAINT_GRAMMAR_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "text/text_model.h"

namespace xgrammar {
class CompiledGrammar;
class GrammarCompiler;
class GrammarMatcher;
class TokenizerInfo;
}  // namespace xgrammar

namespace plimsoll {

// One past the model's tokens. See WriteReplyGrammar.
constexpr int32_t ReasoningToken(int vocab) { return vocab; }

struct GrammarSource {
  std::string own;      // EBNF, from Ebnf::kRoot.
  std::string clients;  // GBNF or Lark, which `own` calls "root". May be empty.
};

// Safe to use from any thread. The tokens that each of its states allows are worked out when a
// matcher first reaches that state, so it grows with use.
class Grammar {
 public:
  Grammar(std::shared_ptr<const xgrammar::CompiledGrammar> compiled, int vocab)
      : compiled_(std::move(compiled)), vocab_(vocab) {}

  int64_t bytes() const;

 private:
  friend class GrammarMatcher;

  std::shared_ptr<const xgrammar::CompiledGrammar> compiled_;
  int vocab_;
};

// One reply's place in a grammar.
class GrammarMatcher {
 public:
  explicit GrammarMatcher(const Grammar& grammar);

  // False, with nothing changed, if the grammar does not allow the token here.
  absl::StatusOr<bool> Accept(int32_t token);
  // Undoes the last calls of Accept that returned true.
  absl::Status TakeBack(int tokens);
  // A bit for each of the model's tokens, 32 to a word. End tokens are set where the text may end.
  absl::StatusOr<std::vector<uint32_t>> Mask();

 private:
  std::shared_ptr<xgrammar::GrammarMatcher> matcher_;
  int vocab_;
};

// Safe to use from any thread. Errors are the rest of a sentence about the grammar.
class GrammarCompiler {
 public:
  // Grammars share what they work out about equal rules, in up to `shared_bytes`.
  GrammarCompiler(const TextModel& text, int vocab, int64_t shared_bytes);
  // What one takes, beside those.
  static int64_t BytesFor(const Tokenizer& tokenizer);

  // For a grammar that has passed Try. Others may take any time and memory.
  absl::StatusOr<Grammar> Compile(const GrammarSource& source) const;
  // Compiles the grammar in a child process, since xgrammar cannot be interrupted. Fails only if
  // that passes a limit or crashes; a mistake in the grammar is for Compile to report.
  absl::Status Try(const GrammarSource& source, absl::Duration cpu_time,
                   int64_t memory_bytes) const;

 private:
  int vocab_;
  std::shared_ptr<const xgrammar::TokenizerInfo> vocabulary_;
  std::shared_ptr<xgrammar::GrammarCompiler> compiler_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_CONSTRAINT_GRAMMAR_H_
