#include "text/constraint/grammar.h"

#include <algorithm>
#include <new>
#include <set>
#include <stdexcept>

#include "base/arithmetic.h"
#include "base/log.h"
#include "base/size.h"
#include "base/status.h"
#include "text/constraint/ebnf.h"
#include "text/constraint/trial.h"
#include "text/reply/tool_calls.h"
#include "xgrammar/xgrammar.h"

// cmake/xgrammar builds the library to call these two.
namespace xgrammar {
[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/,
                               const std::string& message) {
  throw std::runtime_error(message);
}
void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/,
                    const std::string& /*message*/) {}
}  // namespace xgrammar

namespace plimsoll {
namespace {

// xgrammar reports a failure by throwing. Its message may quote any amount of the client's text.
template <typename Work>
auto WithoutExceptions(const Work& work) -> absl::StatusOr<decltype(work())> {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    constexpr size_t kMostBytes = 300;
    std::string_view reason = error.what();
    if (reason.starts_with("Check failed")) reason.remove_prefix(reason.find(" is false: ") + 11);
    std::string shown = Printable(reason.substr(0, std::min(reason.find('\n'), kMostBytes)));
    std::ranges::replace_if(
        shown, [](char c) { return static_cast<uint8_t>(c) > 127; }, '?');
    return InvalidArgument("is not a grammar that can be used: {}", shown);
  }
}

// The tokens that a reply's parser does not take for text.
std::set<std::string> MarkersOf(const ReplyFormat& format) {
  const std::vector<std::string> delimiters = ReasoningDelimitersOf(format);
  std::set<std::string> markers(delimiters.begin(), delimiters.end());
  const auto* tagged = std::get_if<TaggedFormat>(&format);
  if (const CallSyntax* syntax = tagged != nullptr ? FindCallSyntax(tagged->tool_style) : nullptr) {
    for (const std::string_view marker : syntax->Markers()) markers.emplace(marker);
  }
  return markers;
}

xgrammar::TokenizerInfo VocabularyOf(const TextModel& text, int vocab) {
  const Tokenizer& tokenizer = text.tokenizer;
  const std::set<std::string> markers = MarkersOf(text.reply_format);
  std::vector<std::string> spellings(ReasoningToken(vocab) + 1);
  for (int32_t id = 0; id <= ReasoningToken(vocab); ++id) {
    spellings[id] = tokenizer.Piece(id);
    if (id == ReasoningToken(vocab) || tokenizer.IsControl(id) ||
        (tokenizer.IsAdded(id) && markers.contains(spellings[id]))) {
      spellings[id] = fmt::format("{}{};", kHiddenSpelling, id);
    }
  }
  std::vector<int32_t> end_tokens = text.end_tokens;
  std::erase_if(end_tokens, [vocab](int32_t token) { return token >= vocab; });
  return {spellings, xgrammar::VocabType::RAW, std::nullopt, end_tokens};
}

xgrammar::CompiledGrammar CompileWith(xgrammar::GrammarCompiler& compiler,
                                      const GrammarSource& source) {
  std::string clients = source.clients;
  if (clients.find("::=") != std::string::npos) {
    xgrammar::Grammar::FromEBNF(
        clients);  // By itself, so that its last rule cannot run on into ours.
  } else if (!clients.empty()) {
    clients = xgrammar::Grammar::FromLark(clients).ToString();
  }
  return compiler.CompileGrammar(clients + "\n" + source.own, Ebnf::kRoot);
}

xgrammar::GrammarCompiler NewLazyCompiler(const xgrammar::TokenizerInfo& vocabulary,
                                          int64_t shared_bytes) {
  // A lazy compiler keeps no whole grammars, and gives rules a third of its limit.
  return {vocabulary, /*max_threads=*/1, /*cache_enabled=*/true, 3 * shared_bytes,
          /*enable_dynamic_compilation=*/true};
}

}  // namespace

int64_t Grammar::bytes() const { return static_cast<int64_t>(compiled_->MemorySizeBytes()); }

GrammarMatcher::GrammarMatcher(const Grammar& grammar)
    : matcher_(std::make_shared<xgrammar::GrammarMatcher>(*grammar.compiled_)),
      vocab_(grammar.vocab_) {}

absl::StatusOr<bool> GrammarMatcher::Accept(int32_t token) {
  return WithoutExceptions([&] { return matcher_->AcceptToken(token); });
}

absl::Status GrammarMatcher::TakeBack(int tokens) {
  return WithoutExceptions([&] {
           matcher_->Rollback(tokens);
           return true;
         })
      .status();
}

absl::StatusOr<std::vector<uint32_t>> GrammarMatcher::Mask() {
  int64_t size = xgrammar::GetBitmaskSize(ReasoningToken(vocab_) + 1);
  std::vector<uint32_t> words(size);
  DLTensor tensor{.data = words.data(),
                  .device = {kDLCPU, 0},
                  .ndim = 1,
                  .dtype = xgrammar::GetBitmaskDLType(),
                  .shape = &size};
  RETURN_IF_ERROR(
      WithoutExceptions([&] { return matcher_->FillNextTokenBitmask(&tensor); }).status());
  words.back() &= (1u << (vocab_ % 32)) - 1;
  words.resize(CeilDiv(vocab_, 32));
  return words;
}

GrammarCompiler::GrammarCompiler(const TextModel& text, int vocab, int64_t shared_bytes)
    : vocab_(vocab),
      vocabulary_(std::make_shared<xgrammar::TokenizerInfo>(VocabularyOf(text, vocab))),
      compiler_(std::make_shared<xgrammar::GrammarCompiler>(
          NewLazyCompiler(*vocabulary_, shared_bytes))) {}

// Each token's spelling by id and again in sorted order, and three numbers.
int64_t GrammarCompiler::BytesFor(const Tokenizer& tokenizer) {
  return 96 * int64_t{tokenizer.size()};
}

absl::StatusOr<Grammar> GrammarCompiler::Compile(const GrammarSource& source) const {
  return WithoutExceptions([&] {
    const auto compiled =
        std::make_shared<xgrammar::CompiledGrammar>(CompileWith(*compiler_, source));
    Grammar grammar(compiled, vocab_);
    const GrammarMatcher can_start(grammar);
    return grammar;
  });
}

absl::Status GrammarCompiler::Try(const GrammarSource& source, absl::Duration cpu_time,
                                  int64_t memory_bytes) const {
  const auto compile = [&] {
    // Not compiler_, whose lock another thread may have held when this process was made.
    GrammarCompiler own = *this;
    own.compiler_ = std::make_shared<xgrammar::GrammarCompiler>(NewLazyCompiler(*vocabulary_, 0));
    const absl::StatusOr<Grammar> grammar = own.Compile(source);
    // What we write cannot make a first mask slow, but a client's grammar can.
    if (grammar.ok() && !source.clients.empty()) GrammarMatcher(*grammar).Mask().IgnoreError();
  };
  ASSIGN_OR_RETURN(const TrialEnd end, RunTrial(compile, cpu_time, memory_bytes));
  switch (end) {
    case TrialEnd::kFinished:
      return absl::OkStatus();
    case TrialEnd::kOutOfTime:
      return InvalidArgument("takes over {} to compile; simplify it",
                             absl::FormatDuration(cpu_time));
    case TrialEnd::kOutOfMemory:
      return InvalidArgument(
          "takes over {} to compile; simplify it, or serve with a larger --request-memory",
          FormatSize(memory_bytes));
    case TrialEnd::kCrashed:
      break;
  }
  return InvalidArgument("cannot be compiled, most likely because it is nested too deeply");
}

}  // namespace plimsoll
