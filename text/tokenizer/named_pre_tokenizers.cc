#include "text/tokenizer/named_pre_tokenizers.h"

#include <vector>

#include "base/status.h"
#include "fmt/format.h"
#include "text/tokenizer/pre_tokenizer.h"

namespace plimsoll {
namespace {

constexpr std::string_view kLlama3 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2 = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekken =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kGpt4o =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
// As kGpt4o, but that Chinese characters stay apart from other letters.
constexpr std::string_view kKimi =
    R"([\p{Han}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDeepSeek3 =
    R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
    R"(| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDeepSeek3Cjk = R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)";
constexpr std::string_view kDeepSeekCjk = R"([\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+)";
// The letters that have case, less some ranges.
constexpr std::string_view kDeepSeekLetters =
    R"(\s?[^\P{L&}\x{560}-\x{588}\x{10C7}-\x{10FF}\x{1C80}-\x{1C88}\x{2D00}-\x{2D2D})"
    R"(\x{A790}-\x{AB68}\x{10570}-\x{105BC}\x{16E40}-\x{1DF1E}]+)";
constexpr std::string_view kDeepSeekPunctuation =
    R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+)";

constexpr NamedPreTokenizer kPreTokenizers[] = {
    {.names = {"gpt-2", "phi-2", "olmo", "mpt", "jais", "exaone4", "mellum", "roberta-bpe"},
     .patterns = {kGpt2Pattern}},
    {.names = {"smollm", "starcoder", "command-r", "refact", "codeshell", "exaone", "minerva-7b"},
     .patterns = {R"(\p{N})", kGpt2Pattern}},
    {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3"},
     .patterns = {kLlama3},
     .prefer_whole_words = true,
     .add_bos = true},
    {.names = {"glm4", "glm5"}, .patterns = {kLlama3}, .prefer_whole_words = true},
    {.names = {"dbrx", "smaug-bpe", "chatglm-bpe"}, .patterns = {kLlama3}},
    {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {kQwen2}, .nfc = true},
    {.names = {"qwen35"}, .patterns = {kQwen35}, .nfc = true},
    {.names = {"stablelm2"}, .patterns = {kQwen2}},
    {.names = {"tekken", "pixtral"},
     .patterns = {kTekken},
     .prefer_whole_words = true,
     .add_bos = true},
    {.names = {"gpt-4o", "llama4"}, .patterns = {kGpt4o}},
    {.names = {"kimi-k2"}, .patterns = {kKimi}},
    {.names = {"deepseek-v3"}, .patterns = {R"(\p{N}{1,3})", kDeepSeek3Cjk, kDeepSeek3}},
    {.names = {"deepseek-coder"},
     .patterns = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", kDeepSeekCjk, R"(\p{N})"}},
    {.names = {"deepseek-llm"},
     .patterns = {R"([\r\n])", kDeepSeekLetters, kDeepSeekPunctuation, R"((?<!\s)\s+$)",
                  kDeepSeekCjk, R"(\p{N}+)"}},
    {.names = {"falcon"}, .patterns = {kPunctuationRunPattern, kGpt2Pattern, "[0-9]{3}"}},
};

}  // namespace

absl::StatusOr<NamedPreTokenizer> FindPreTokenizer(std::string_view name) {
  std::vector<std::string_view> known;
  for (const NamedPreTokenizer& row : kPreTokenizers) {
    for (const std::string_view candidate : row.names) {
      if (candidate.empty()) break;
      if (candidate == name) return row;
      known.push_back(candidate);
    }
  }
  return Unsupported("the pre-tokenizer \"{}\" is not supported; these are: {}", name,
                     fmt::join(known, ", "));
}

}  // namespace plimsoll
