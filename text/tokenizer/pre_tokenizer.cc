#include "text/tokenizer/pre_tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cstdint>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

constexpr size_t kMaxSteps = 32;  // Each is a level of recursion.

// GPT-2's alphabet: a printable Latin-1 byte stands for itself, and the rest count up from U+0100.
struct ByteAlphabet {
  ByteAlphabet() {
    bytes.fill(-1);
    char32_t spare = 0x100;
    for (int byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const char32_t code = printable ? byte : spare++;
      spellings[byte] = ToUtf8(code);
      bytes[code] = byte;
    }
  }

  std::array<std::string, 256> spellings;
  std::array<int, 0x144> bytes;  // By code point; -1 for none.
};

const ByteAlphabet& Alphabet() {
  static const auto* const alphabet = new ByteAlphabet;
  return *alphabet;
}

std::string MarkSpaces(std::string_view text) {
  std::string marked;
  for (const char& byte : text) marked += byte == ' ' ? kSpaceMark : std::string_view(&byte, 1);
  return marked;
}

// The patterns are written for Oniguruma, whose \s differs from PCRE2's on U+180E. PCRE2
// also cannot intersect classes, so Kimi's two are spelled by what they leave out.
std::string ToPcre2(std::string_view original) {
  const std::string spelled = absl::StrReplaceAll(
      std::string(original), {{R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]])",
                               R"([^\p{Ll}\p{N}\p{P}\p{S}\p{Z}\p{C}\p{sc=Han}])"},
                              {R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]])",
                               R"([^\p{Lu}\p{Lt}\p{N}\p{P}\p{S}\p{Z}\p{C}\p{sc=Han}])"},
                              {R"(\p{Han})", R"(\p{sc=Han})"}});
  const std::string_view pattern = spelled;
  std::string result;
  for (size_t i = 0; i < pattern.size();) {
    const std::string_view atom = pattern.substr(i, pattern[i] == '\\' ? 2 : 1);
    result += atom == R"(\s)"   ? R"(\p{White_Space})"
              : atom == R"(\S)" ? R"(\P{White_Space})"
                                : atom;
    i += atom.size();
  }
  return result;
}

std::string Pcre2Message(int error) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(error, message, sizeof(message));
  return reinterpret_cast<const char*>(message);
}

}  // namespace

std::string SpellBytes(std::string_view text) {
  const ByteAlphabet& alphabet = Alphabet();
  std::string spelled;
  for (const uint8_t byte : text) spelled += alphabet.spellings[byte];
  return spelled;
}

std::optional<std::string> UnspellBytes(std::string_view spelling) {
  const ByteAlphabet& alphabet = Alphabet();
  std::string bytes;
  for (size_t offset = 0; offset < spelling.size();) {
    const auto [code, size] = CharacterAt(spelling, offset);
    if (code >= alphabet.bytes.size() || alphabet.bytes[code] < 0) return std::nullopt;
    bytes += static_cast<char>(alphabet.bytes[code]);
    offset += size;
  }
  return bytes;
}

struct PreTokenizer::Pattern {
  static absl::StatusOr<std::shared_ptr<const Pattern>> Compile(std::string_view source) {
    const std::string translated = ToPcre2(source);
    int error = 0;
    PCRE2_SIZE error_offset = 0;
    auto pattern = std::make_shared<Pattern>();
    pattern->code.reset(
        pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                      &error_offset, nullptr));
    if (pattern->code == nullptr) {
      return Unsupported("the pre-tokenizer pattern {} does not compile: {}", source,
                         Pcre2Message(error));
    }
    // Where executable memory is forbidden this fails, and PCRE2 interprets the pattern.
    pcre2_jit_compile(pattern->code.get(), PCRE2_JIT_COMPLETE);
    return pattern;
  }

  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code{nullptr, pcre2_code_free};
};

// One call of ForEachWord. Each piece goes through all later stages before the next is cut.
class PreTokenizer::Run {
 public:
  Run(const std::vector<Stage>& stages, const WordSink& sink) : stages_(stages), sink_(sink) {}

  absl::Status Feed(size_t stage, std::string_view text, bool at_start) {
    if (text.empty()) return absl::OkStatus();
    if (stage == stages_.size()) {
      sink_(text);
      return absl::OkStatus();
    }
    const TextStep& step = stages_[stage].step;
    const auto next = [&](std::string_view result) { return Feed(stage + 1, result, at_start); };
    switch (step.kind) {
      case TextStep::kNfc:
        return next(ToNfc(text));
      case TextStep::kMarkSpaces:
        return next(MarkSpaces(text));
      case TextStep::kSpellBytes:
        return next(SpellBytes(text));
      case TextStep::kEnsurePrefixAtStart:
        if (!at_start) return next(text);
        [[fallthrough]];
      case TextStep::kEnsurePrefix:
        if (text.starts_with(step.argument)) return next(text);
        [[fallthrough]];
      case TextStep::kPrepend:
        return next(step.argument + std::string(text));
      case TextStep::kSplit:
      case TextStep::kKeepMatches:
        break;
    }
    return Split(stage, text, at_start);
  }

 private:
  absl::Status Split(size_t stage, std::string_view text, bool at_start) {
    const auto feed = [&](size_t begin, size_t end) {
      return Feed(stage + 1, text.substr(begin, end - begin), at_start && begin == 0);
    };
    const bool keep_gaps = stages_[stage].step.kind == TextStep::kSplit;
    size_t done = 0;
    for (size_t from = 0; from < text.size();) {
      const int result =
          pcre2_match(stages_[stage].pattern->code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                      text.size(), from, PCRE2_NO_UTF_CHECK, match_.get(), nullptr);
      if (result == PCRE2_ERROR_NOMATCH) break;
      if (result < 0) {
        return InvalidArgument("the pre-tokenizer gave up on a run of {} bytes ({}); break it up",
                               text.size() - from, Pcre2Message(result));
      }
      // Copied, because later stages use `match_` too.
      const size_t begin = pcre2_get_ovector_pointer(match_.get())[0];
      const size_t end = pcre2_get_ovector_pointer(match_.get())[1];
      if (keep_gaps) RETURN_IF_ERROR(feed(done, begin));
      RETURN_IF_ERROR(feed(begin, end));
      done = end;
      from = end > begin ? end : end + CharacterAt(text, end).size;
    }
    return keep_gaps ? feed(done, text.size()) : absl::OkStatus();
  }

  const std::vector<Stage>& stages_;
  const WordSink& sink_;
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match_{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
};

absl::StatusOr<PreTokenizer> PreTokenizer::Create(const std::vector<TextStep>& steps) {
  if (steps.size() > kMaxSteps) {
    return Unsupported("the pre-tokenizer has {} steps; the limit is {}", steps.size(), kMaxSteps);
  }
  PreTokenizer result;
  for (const TextStep& step : steps) {
    Stage& stage = result.stages_.emplace_back(Stage{.step = step});
    if (step.kind == TextStep::kSplit || step.kind == TextStep::kKeepMatches) {
      ASSIGN_OR_RETURN(stage.pattern, Pattern::Compile(step.argument));
    }
  }
  return result;
}

absl::Status PreTokenizer::ForEachWord(std::string_view text, bool at_start,
                                       const WordSink& sink) const {
  return Run(stages_, sink).Feed(0, text, at_start);
}

}  // namespace plimsoll
