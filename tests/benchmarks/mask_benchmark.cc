// Times each mask along one answer: mask_benchmark MODEL SCHEMA ANSWER, the last two as JSON text.
// constraints.py runs it.
#include <algorithm>
#include <cstdio>
#include <vector>

#include "base/clock.h"
#include "base/status.h"
#include "text/constraint/reply_grammar.h"

namespace plimsoll {
namespace {

double MillisecondsSince(absl::Time start) {
  return absl::ToDoubleMilliseconds(MonotonicNow() - start);
}

absl::Status TimeMasks(const char* model, const char* schema, const char* answer) {
  ASSIGN_OR_RETURN(const TextAssets assets, ReadTextAssets(model));
  ASSIGN_OR_RETURN(const TextModel text, LoadTextModel(assets, std::nullopt));
  ASSIGN_OR_RETURN(const auto tokens, text.tokenizer.Encode(answer, {.add_special = false}));
  const int vocab = text.tokenizer.size();
  const GrammarCompiler compiler(text, vocab, /*shared_bytes=*/6 << 20);

  absl::Time start = MonotonicNow();
  ASSIGN_OR_RETURN(const GrammarSource source,
                   WriteReplyGrammar(
                       {{Constraint::kJsonSchema, schema}, {}, {}, {}, {}, text.tokenizer, vocab}));
  RETURN_IF_ERROR(compiler.Try(source, absl::Seconds(1), 48 << 20));
  ASSIGN_OR_RETURN(const Grammar grammar, compiler.Compile(source));
  fmt::print("{} tokens of a vocabulary of {}; compiled in {:.1f} ms\n", tokens.size(), vocab,
             MillisecondsSince(start));

  for (const char* pass : {"first use", "cached"}) {
    GrammarMatcher matcher(grammar);
    std::vector<double> times;
    for (const int32_t token : tokens) {
      start = MonotonicNow();
      RETURN_IF_ERROR(matcher.Mask().status());
      ASSIGN_OR_RETURN(const bool is_allowed, matcher.Accept(token));
      times.push_back(MillisecondsSince(start));
      if (!is_allowed)
        return InvalidArgument("token {} of the answer is not allowed", times.size());
    }
    std::ranges::sort(times);
    fmt::print("{:>10}: median {:.3f} ms, 90th percentile {:.3f} ms, slowest {:.1f} ms\n", pass,
               times[times.size() / 2], times[times.size() * 9 / 10], times.back());
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace plimsoll

int main(int argc, char** argv) {
  const absl::Status status = argc == 4 ? plimsoll::TimeMasks(argv[1], argv[2], argv[3])
                                        : absl::InvalidArgumentError("give MODEL SCHEMA ANSWER");
  if (!status.ok()) fmt::print(stderr, "{}\n", plimsoll::Message(status));
  return status.ok() ? 0 : 1;
}
