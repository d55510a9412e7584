// The `tokenizer.*` and `general.sampling.*` keys of a GGUF.
#include <algorithm>
#include <limits>
#include <optional>
#include <string>

#include "base/log.h"
#include "base/status.h"
#include "text/text_settings.h"
#include "text/tokenizer/named_pre_tokenizers.h"

namespace plimsoll {
namespace {

using Strings = std::vector<std::string>;

// By `tokenizer.ggml.token_type`: undefined, normal, unknown, control, user-defined, unused, byte.
constexpr TokenKind kKinds[] = {TokenKind::kNormal,  TokenKind::kNormal, TokenKind::kControl,
                                TokenKind::kControl, TokenKind::kAdded,  TokenKind::kUnused,
                                TokenKind::kByte};

// SentencePiece's own ids, for files that name none.
constexpr int32_t kSentencePieceBos = 1;
constexpr int32_t kSentencePieceEos = 2;

template <typename T>
T ValueOr(const Metadata& gguf, std::string_view key, T fallback) {
  const T* value = gguf.Find<T>(key);
  return value != nullptr ? *value : fallback;
}

// Ollama's files call the model "llama", and say what it is only in the pre-tokenizer's name.
bool IsGemma4Tokenizer(const Metadata& gguf) {
  return ValueOr<std::string>(gguf, "tokenizer.ggml.model", "") == "gemma4" ||
         ValueOr<std::string>(gguf, "tokenizer.ggml.pre", "") == "gemma4";
}

bool IsSentencePiece(const Metadata& gguf) {
  return ValueOr<std::string>(gguf, "tokenizer.ggml.model", "") == "llama" &&
         !IsGemma4Tokenizer(gguf);
}

// Empty if the file names no such token, or one outside the vocabulary, as some do to mean none.
std::optional<int32_t> SpecialId(const Metadata& gguf, std::string_view role) {
  int64_t id = -1;
  if (IsSentencePiece(gguf) && role == "bos") id = kSentencePieceBos;
  if (IsSentencePiece(gguf) && role == "eos") id = kSentencePieceEos;
  id = ValueOr(gguf, fmt::format("tokenizer.ggml.{}_token_id", role), id);
  const auto* spellings = gguf.Find<Strings>("tokenizer.ggml.tokens");
  if (spellings == nullptr || id < 0 || id >= std::ssize(*spellings)) return std::nullopt;
  return static_cast<int32_t>(id);
}

absl::StatusOr<std::vector<VocabularyEntry>> ReadTokens(const Metadata& gguf) {
  const auto* spellings = gguf.Find<Strings>("tokenizer.ggml.tokens");
  if (spellings == nullptr) return InvalidArgument("tokenizer.ggml.tokens is missing");
  const auto* types = gguf.Find<std::vector<int64_t>>("tokenizer.ggml.token_type");
  const auto* scores = gguf.Find<std::vector<double>>("tokenizer.ggml.scores");
  const size_t count = spellings->size();
  const size_t num_types = types != nullptr ? types->size() : count;
  const size_t num_scores = scores != nullptr ? scores->size() : count;
  if (num_types != count || num_scores != count) {
    return InvalidArgument("the tokenizer has {} tokens, but {} types and {} scores", count,
                           num_types, num_scores);
  }
  std::vector<VocabularyEntry> tokens(count);
  for (size_t id = 0; id < count; ++id) {
    const int64_t type = types != nullptr ? (*types)[id] : 0;
    if (type < 0 || type >= std::ssize(kKinds)) {
      return InvalidArgument("token {} has the unknown type {}", id, type);
    }
    const float score = scores != nullptr ? static_cast<float>((*scores)[id]) : 0;
    tokens[id] = {.spelling = (*spellings)[id], .kind = kKinds[type], .score = score};
  }
  return tokens;
}

void AddEnds(const Metadata& gguf, bool bos_by_default, Vocabulary& vocabulary) {
  const auto bos = SpecialId(gguf, "bos");
  const auto eos = SpecialId(gguf, "eos");
  if (bos && ValueOr(gguf, "tokenizer.ggml.add_bos_token", bos_by_default)) {
    vocabulary.prefix = {*bos};
  }
  if (eos && ValueOr(gguf, "tokenizer.ggml.add_eos_token", false)) vocabulary.suffix = {*eos};
}

absl::Status ReadMerges(const Metadata& gguf, Vocabulary& vocabulary) {
  const auto* merges = gguf.Find<Strings>("tokenizer.ggml.merges");
  if (merges == nullptr) return InvalidArgument("tokenizer.ggml.merges is missing");
  vocabulary.merges.reserve(merges->size());
  for (const std::string& line : *merges) vocabulary.merges.push_back(Merge::Parse(line));
  return absl::OkStatus();
}

absl::Status DescribeByteLevel(const Metadata& gguf, Vocabulary& vocabulary) {
  const auto* name = gguf.Find<std::string>("tokenizer.ggml.pre");
  if (name == nullptr) {
    return Unsupported(
        "the file does not name its pre-tokenizer (tokenizer.ggml.pre); use a newer conversion of "
        "the model, or its Hugging Face folder");
  }
  ASSIGN_OR_RETURN(const NamedPreTokenizer pre, FindPreTokenizer(*name));
  if (pre.nfc) vocabulary.steps.push_back({TextStep::kNfc});
  for (const std::string_view pattern : pre.patterns) {
    if (!pattern.empty()) vocabulary.steps.push_back({TextStep::kSplit, std::string(pattern)});
  }
  vocabulary.steps.push_back({TextStep::kSpellBytes});
  vocabulary.prefer_whole_words = pre.prefer_whole_words;
  AddEnds(gguf, pre.add_bos, vocabulary);
  return ReadMerges(gguf, vocabulary);
}

// SentencePiece's spelling, merged by rank, and with no space in front.
absl::Status DescribeGemma4(const Metadata& gguf, Vocabulary& vocabulary) {
  vocabulary.steps.push_back({TextStep::kMarkSpaces});
  vocabulary.fuse_unknown = true;
  vocabulary.unknown_token = SpecialId(gguf, "unknown");
  AddEnds(gguf, /*bos_by_default=*/true, vocabulary);
  // The first conversions wrongly ask for no BOS. llama.cpp overrides them too.
  if (const auto bos = SpecialId(gguf, "bos")) vocabulary.prefix = {*bos};
  return ReadMerges(gguf, vocabulary);
}

// Phi-3's turn markers swallow the white space after them, which a GGUF has no key to say.
void StripAfterPhi3Markers(std::vector<VocabularyEntry>& tokens) {
  for (VocabularyEntry& token : tokens) {
    token.strips_right =
        token.spelling != "<unk>" && token.spelling != "<s>" && token.spelling != "<|endoftext|>";
  }
}

void DescribeSentencePiece(const Metadata& gguf, Vocabulary& vocabulary) {
  if (ValueOr(gguf, "tokenizer.ggml.add_space_prefix", true)) {
    vocabulary.steps.push_back({TextStep::kPrepend, " "});
  }
  vocabulary.steps.push_back({TextStep::kMarkSpaces});
  vocabulary.merge_by_score = true;
  vocabulary.fuse_unknown = true;
  vocabulary.unknown_token = SpecialId(gguf, "unknown").value_or(0);
  AddEnds(gguf, /*bos_by_default=*/true, vocabulary);
  if (ValueOr<std::string>(gguf, "general.architecture", "") == "phi3") {
    StripAfterPhi3Markers(vocabulary.tokens);
  }
}

std::optional<float> SamplingValue(const Metadata& gguf, std::string_view name) {
  const std::string key = fmt::format("general.sampling.{}", name);
  if (const auto* value = gguf.Find<double>(key)) return static_cast<float>(*value);
  if (const auto* value = gguf.Find<int64_t>(key)) return static_cast<float>(*value);
  return std::nullopt;
}

std::optional<int> SamplingCount(const Metadata& gguf, std::string_view name, int lowest) {
  const auto* value = gguf.Find<int64_t>(fmt::format("general.sampling.{}", name));
  if (value == nullptr) return std::nullopt;
  return static_cast<int>(std::clamp<int64_t>(*value, lowest, std::numeric_limits<int>::max()));
}

SamplingChoices ReadGgufSampling(const Metadata& gguf) {
  SamplingChoices sampling{.temperature = SamplingValue(gguf, "temp"),
                           .top_k = SamplingCount(gguf, "top_k", 0),
                           .top_p = SamplingValue(gguf, "top_p"),
                           .min_p = SamplingValue(gguf, "min_p"),
                           .repetition_penalty = SamplingValue(gguf, "penalty_repeat"),
                           .penalty_window = SamplingCount(gguf, "penalty_last_n", -1)};
  AssumeLlamaCppWindow(sampling);
  for (const char* name : {"mirostat", "xtc_probability"}) {
    if (SamplingValue(gguf, name) > 0) {
      LogWarning("the model recommends sampling with {}, which is not supported", name);
    }
  }
  return sampling;
}

}  // namespace

void AssumeLlamaCppWindow(SamplingChoices& sampling) {
  constexpr int kWindow = 64;
  if (sampling.repetition_penalty.value_or(1) != 1 && !sampling.penalty_window) {
    sampling.penalty_window = kWindow;
  }
}

absl::StatusOr<Vocabulary> ReadGgufVocabulary(const Metadata& gguf) {
  const auto model = ValueOr<std::string>(gguf, "tokenizer.ggml.model", "none");
  if (model != "gpt2" && model != "llama" && model != "gemma4") {
    return Unsupported(
        "the tokenizer \"{}\" is not supported; gpt2 (byte-level BPE), llama (SentencePiece) and "
        "gemma4 are",
        model);
  }
  Vocabulary vocabulary;
  ASSIGN_OR_RETURN(vocabulary.tokens, ReadTokens(gguf));
  if (IsSentencePiece(gguf)) {
    DescribeSentencePiece(gguf, vocabulary);
  } else if (IsGemma4Tokenizer(gguf)) {
    RETURN_IF_ERROR(DescribeGemma4(gguf, vocabulary));
  } else {
    RETURN_IF_ERROR(DescribeByteLevel(gguf, vocabulary));
  }
  return vocabulary;
}

TextSettings ReadGgufSettings(const Metadata& gguf) {
  TextSettings settings;
  settings.chat.text = ValueOr<std::string>(gguf, "tokenizer.chat_template", "");
  settings.chat.tool_use_text = ValueOr<std::string>(gguf, "tokenizer.chat_template.tool_use", "");
  constexpr std::pair<std::string_view, const char*> kVariables[] = {{"bos", "bos_token"},
                                                                     {"eos", "eos_token"},
                                                                     {"unknown", "unk_token"},
                                                                     {"padding", "pad_token"}};
  for (const auto& [role, variable] : kVariables) {
    if (const auto id = SpecialId(gguf, role)) {
      settings.chat.special_tokens[variable] = (*gguf.Find<Strings>("tokenizer.ggml.tokens"))[*id];
    }
  }
  // Ollama's converter keeps the whole list of generation_config.json.
  settings.end_tokens = ValueOr<std::vector<int64_t>>(gguf, "tokenizer.ggml.eos_token_ids", {});
  for (const std::string_view role : {"eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"}) {
    if (const auto id = SpecialId(gguf, role)) settings.end_tokens.push_back(*id);
  }
  settings.suppressed_tokens =
      ValueOr<std::vector<int64_t>>(gguf, "tokenizer.ggml.suppress_tokens", {});
  settings.sampling = ReadGgufSampling(gguf);
  return settings;
}

}  // namespace plimsoll
