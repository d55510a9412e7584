// The JSON files of a Hugging Face folder: tokenizer.json and the settings beside it.
#include <algorithm>
#include <limits>
#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "model/files/damage.h"
#include "nlohmann/json.hpp"
#include "text/text_settings.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/named_pre_tokenizers.h"
#include "text/tokenizer/pre_tokenizer.h"

namespace plimsoll {
namespace {

using Json = nlohmann::json;
using Steps = std::vector<TextStep>;

constexpr int64_t kMaxTokens = 1 << 22;
constexpr size_t kMaxBytesBeforeJson = 15;  // A byte order mark and some white space.

// Null if `object` lacks the key, or is no object.
const Json& Field(const Json& object, const char* key) {
  static const auto* const null = new Json;
  const auto found = object.find(key);
  return found == object.end() ? *null : *found;
}

// nlohmann/json would wrap a number that does not fit, or convert it with undefined behaviour.
int32_t Saturated(const Json& number) {
  using Limits = std::numeric_limits<int32_t>;
  return static_cast<int32_t>(
      std::clamp<double>(number.get<double>(), Limits::min(), Limits::max()));
}

std::string TypeOf(const Json& part) { return part.at("type").get<std::string>(); }

// Calls `read` on the file, if there is one. nlohmann/json throws on bad syntax, a missing key or
// a wrong type; this is where that becomes a status.
template <typename Read>
absl::Status ReadJson(const TextAssets& assets, std::string_view name, const Read& read) {
  const auto file = assets.files.find(name);
  if (file == assets.files.end()) return absl::OkStatus();
  try {
    return WithContext(read(Json::parse(file->second)), name);
  } catch (const Json::exception& error) {
    if (file->second.find('{') > kMaxBytesBeforeJson)
      return WrongKindOfFile(name, file->second, "JSON");
    return InvalidArgument("{} is malformed: {}", name, error.what());
  }
}

// The parts of a normalizer, pre-tokenizer or post-processor in order, with Sequences opened.
std::vector<const Json*> Flatten(const Json& root, const char* list_key) {
  std::vector<const Json*> parts;
  for (std::vector<const Json*> pending = {&root}; !pending.empty();) {
    const Json& part = *pending.back();
    pending.pop_back();
    if (part.is_null()) continue;
    if (TypeOf(part) != "Sequence") {
      parts.push_back(&part);
      continue;
    }
    const Json& list = part.at(list_key);
    for (size_t i = list.size(); i-- > 0;) pending.push_back(&list.at(i));
  }
  return parts;
}

absl::Status AddNormalizer(const Json& part, Steps& steps) {
  const std::string type = TypeOf(part);
  if (type == "NFC") {
    steps.push_back({TextStep::kNfc});
  } else if (type == "Prepend") {
    steps.push_back({TextStep::kPrepend, part.at("prepend").get<std::string>()});
  } else if (type == "Replace" && Field(part.at("pattern"), "String") == " " &&
             part.at("content").get<std::string>() == kSpaceMark) {
    steps.push_back({TextStep::kMarkSpaces});
  } else {
    return Unsupported(
        "the normalizer \"{}\" is not supported; NFC, Prepend and Replace of spaces by {} are",
        type, kSpaceMark);
  }
  return absl::OkStatus();
}

absl::Status AddSplit(const Json& part, Steps& steps) {
  const std::string behavior = part.at("behavior").get<std::string>();
  const Json& pattern = part.at("pattern");
  // Gemma splits on spaces after it has replaced them all.
  if (Field(pattern, "String") == " " && !part.value("invert", false) && !steps.empty() &&
      steps.back().kind == TextStep::kMarkSpaces) {
    return absl::OkStatus();
  }
  const bool keeps_matches = behavior == "Removed" && part.value("invert", false);
  if (!pattern.contains("Regex") || (behavior != "Isolated" && !keeps_matches)) {
    return Unsupported(
        "the pre-tokenizer \"Split\" is supported with a Regex that is Isolated, or Removed and "
        "inverted; this one has a {} that is {}",
        pattern.contains("Regex") ? "Regex" : "String", behavior);
  }
  steps.push_back({keeps_matches ? TextStep::kKeepMatches : TextStep::kSplit,
                   pattern.at("Regex").get<std::string>()});
  return absl::OkStatus();
}

void AddMetaspace(const Json& part, Steps& steps) {
  const std::string mark(kSpaceMark);
  steps.push_back({TextStep::kMarkSpaces});
  const std::string scheme =
      part.value("prepend_scheme", part.value("add_prefix_space", true) ? "always" : "never");
  if (scheme == "always") steps.push_back({TextStep::kEnsurePrefix, mark});
  if (scheme == "first") steps.push_back({TextStep::kEnsurePrefixAtStart, mark});
  if (part.value("split", true))
    steps.push_back({TextStep::kSplit, fmt::format("{0}[^{0}]*", mark)});
}

absl::Status AddPreTokenizer(const Json& part, Steps& steps) {
  const std::string type = TypeOf(part);
  if (type == "Split") return AddSplit(part, steps);
  if (type == "ByteLevel") {
    if (part.value("add_prefix_space", true)) steps.push_back({TextStep::kEnsurePrefix, " "});
    if (part.value("use_regex", true))
      steps.push_back({TextStep::kSplit, std::string(kGpt2Pattern)});
    steps.push_back({TextStep::kSpellBytes});
  } else if (type == "Digits") {
    steps.push_back(
        {TextStep::kSplit, part.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)"});
  } else if (type == "Punctuation" && Field(part, "behavior") == "Contiguous") {
    steps.push_back({TextStep::kSplit, std::string(kPunctuationRunPattern)});
  } else if (type == "Metaspace" && part.at("replacement").get<std::string>() == kSpaceMark) {
    AddMetaspace(part, steps);
  } else {
    return Unsupported(
        "the pre-tokenizer \"{}\" is not supported; ByteLevel, Split, Digits, contiguous "
        "Punctuation and Metaspace with {} are",
        type, kSpaceMark);
  }
  return absl::OkStatus();
}

absl::Status AddPostProcessor(const Json& part, Vocabulary& vocabulary) {
  const std::string type = TypeOf(part);
  if (type == "ByteLevel") return absl::OkStatus();  // It changes offsets only.
  if (type != "TemplateProcessing") {
    return Unsupported(
        "the post-processor \"{}\" is not supported; TemplateProcessing and ByteLevel are", type);
  }
  std::vector<int32_t>* side = &vocabulary.prefix;
  for (const Json& item : part.at("single")) {
    if (item.contains("Sequence")) {
      side = &vocabulary.suffix;
      continue;
    }
    const std::string name = item.at("SpecialToken").at("id").get<std::string>();
    for (const Json& id : part.at("special_tokens").at(name).at("ids")) {
      side->push_back(Saturated(id));
    }
  }
  return absl::OkStatus();
}

absl::Status PutToken(int64_t id, VocabularyEntry token, std::vector<VocabularyEntry>& tokens) {
  if (id < 0 || id >= kMaxTokens) {
    return InvalidArgument("token id {} is not between 0 and {}", id, kMaxTokens);
  }
  if (id >= std::ssize(tokens)) tokens.resize(id + 1);
  tokens[id] = std::move(token);
  return absl::OkStatus();
}

absl::Status ReadBpe(const Json& model, Vocabulary& vocabulary) {
  const std::string type = model.value("type", model.contains("merges") ? "BPE" : "unnamed");
  if (type != "BPE") return Unsupported("the tokenizer \"{}\" is not supported; BPE is", type);
  for (const char* option : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json& affix = Field(model, option);
    if (!affix.is_null() && !affix.get<std::string>().empty()) {
      return Unsupported("BPE with {} is not supported", option);
    }
  }
  const bool byte_fallback = Field(model, "byte_fallback") == true;
  for (const auto& [spelling, id] : model.at("vocab").get_ref<const Json::object_t&>()) {
    const auto kind =
        byte_fallback && ByteOfToken(spelling) ? TokenKind::kByte : TokenKind::kNormal;
    RETURN_IF_ERROR(
        PutToken(Saturated(id), {.spelling = spelling, .kind = kind}, vocabulary.tokens));
  }
  for (const Json& merge : model.at("merges")) {
    vocabulary.merges.push_back(
        merge.is_string() ? Merge::Parse(merge.get_ref<const std::string&>())
                          : Merge{merge.at(0).get<std::string>(), merge.at(1).get<std::string>()});
  }
  if (const Json& unknown = Field(model, "unk_token"); unknown.is_string()) {
    const Json& id = Field(model.at("vocab"), unknown.get_ref<const std::string&>().c_str());
    if (!id.is_null()) vocabulary.unknown_token = Saturated(id);
  }
  vocabulary.fuse_unknown = Field(model, "fuse_unk") == true;
  vocabulary.prefer_whole_words = Field(model, "ignore_merges") == true;
  return absl::OkStatus();
}

absl::Status AddToken(int64_t id, const Json& added, std::vector<VocabularyEntry>& tokens) {
  VocabularyEntry token = {
      .spelling = added.at("content").get<std::string>(),
      .kind = added.value("special", false) ? TokenKind::kControl : TokenKind::kAdded,
      .strips_left = added.value("lstrip", false),
      .strips_right = added.value("rstrip", false)};
  if (added.value("single_word", false)) {
    return Unsupported("the added token \"{}\" is single_word, which is not supported",
                       token.spelling);
  }
  return PutToken(id, std::move(token), tokens);
}

// tokenizer_config.json lists the added tokens again, and may have more of them, or other flags.
absl::Status ReadAddedTokensDecoder(const Json& root, std::vector<VocabularyEntry>& tokens) {
  for (const auto& entry : Field(root, "added_tokens_decoder").items()) {
    int64_t id = 0;
    if (!absl::SimpleAtoi(entry.key(), &id) || id < 0) {
      return InvalidArgument("added_tokens_decoder has the key \"{}\", which is no token id",
                             entry.key());
    }
    const auto spelling = entry.value().at("content").get<std::string>();
    const bool is_free = id >= std::ssize(tokens) || tokens[id].kind == TokenKind::kUnused;
    if (is_free || tokens[id].spelling != spelling) {
      // As in `transformers`, a known spelling keeps its id, and no token is displaced.
      const auto known = std::ranges::find(tokens, spelling, &VocabularyEntry::spelling);
      if (known != tokens.end() || !is_free) id = known - tokens.begin();
    }
    const bool was_control = id < std::ssize(tokens) && tokens[id].kind == TokenKind::kControl;
    RETURN_IF_ERROR(AddToken(id, entry.value(), tokens));
    if (was_control) tokens[id].kind = TokenKind::kControl;
  }
  return absl::OkStatus();
}

absl::Status ReadTokenizer(const Json& root, Vocabulary& vocabulary) {
  RETURN_IF_ERROR(ReadBpe(root.at("model"), vocabulary));
  for (const Json& added : Field(root, "added_tokens")) {
    RETURN_IF_ERROR(AddToken(Saturated(added.at("id")), added, vocabulary.tokens));
  }
  for (const Json* part : Flatten(Field(root, "normalizer"), "normalizers")) {
    RETURN_IF_ERROR(AddNormalizer(*part, vocabulary.steps));
  }
  for (const Json* part : Flatten(Field(root, "pre_tokenizer"), "pretokenizers")) {
    RETURN_IF_ERROR(AddPreTokenizer(*part, vocabulary.steps));
  }
  for (const Json* part : Flatten(Field(root, "post_processor"), "processors")) {
    RETURN_IF_ERROR(AddPostProcessor(*part, vocabulary));
  }
  return absl::OkStatus();
}

// Kimi's folders have this file in place of tokenizer.json. Each line has a token in base 64 and
// its rank. The pattern is in the folder's Python code, and is the same in all of them.
absl::Status ReadTiktoken(const std::string& file, Vocabulary& vocabulary) {
  for (const absl::string_view line : absl::StrSplit(file, '\n', absl::SkipWhitespace())) {
    const std::pair<std::string, std::string> fields = absl::StrSplit(line, ' ');
    std::string bytes;
    int32_t rank = 0;
    if (!absl::Base64Unescape(fields.first, &bytes) || bytes.empty() ||
        !absl::SimpleAtoi(fields.second, &rank)) {
      return InvalidArgument("has the line \"{}\", which is not a token in base 64 and its rank",
                             Excerpt(std::string(line)));
    }
    RETURN_IF_ERROR(PutToken(rank,
                             {SpellBytes(bytes), TokenKind::kNormal, -static_cast<float>(rank)},
                             vocabulary.tokens));
  }
  ASSIGN_OR_RETURN(const NamedPreTokenizer kimi, FindPreTokenizer("kimi-k2"));
  vocabulary.steps = {{TextStep::kSplit, std::string(kimi.patterns[0])}, {TextStep::kSpellBytes}};
  vocabulary.merge_by_score = vocabulary.prefer_whole_words = true;
  return absl::OkStatus();
}

void ReadChatSettings(const Json& root, TextSettings& settings) {
  for (const char* name : {"bos_token", "eos_token", "unk_token", "pad_token", "sep_token",
                           "cls_token", "mask_token"}) {
    const Json& token = Field(root, name);
    const Json& spelling = token.is_object() ? token.at("content") : token;
    if (spelling.is_string()) settings.chat.special_tokens[name] = spelling.get<std::string>();
  }
  const Json& templates = Field(root, "chat_template");
  if (templates.is_string()) {
    settings.chat.text = templates.get<std::string>();
    return;
  }
  for (const Json& entry : templates) {
    const std::string text = entry.at("template").get<std::string>();
    if (entry.at("name") == "default") settings.chat.text = text;
    if (entry.at("name") == "tool_use") settings.chat.tool_use_text = text;
  }
}

void ReadEndTokens(const Json& root, TextSettings& settings) {
  // Iterating over a single number yields that number.
  for (const Json& id : Field(root, "eos_token_id")) settings.end_tokens.push_back(Saturated(id));
}

void ReadGenerationSettings(const Json& root, TextSettings& settings) {
  ReadEndTokens(root, settings);
  const auto read = [&](const char* key, std::optional<float>& target) {
    if (const Json& value = Field(root, key); !value.is_null()) target = value.get<float>();
  };
  SamplingChoices& sampling = settings.sampling;
  read("temperature", sampling.temperature);
  read("top_p", sampling.top_p);
  read("min_p", sampling.min_p);
  read("repetition_penalty", sampling.repetition_penalty);
  if (const Json& top_k = Field(root, "top_k"); !top_k.is_null()) {
    sampling.top_k = std::max(Saturated(top_k), 0);
  }
  if (Field(root, "do_sample") == false) sampling.temperature = 0;
  for (const Json& id : Field(root, "suppress_tokens")) {
    settings.suppressed_tokens.push_back(Saturated(id));
  }
}

// Later files override earlier ones.
constexpr std::pair<std::string_view, void (*)(const Json&, TextSettings&)> kSettingsFiles[] = {
    {"config.json", ReadEndTokens},
    {"generation_config.json", ReadGenerationSettings},
    {"special_tokens_map.json", ReadChatSettings},
    {"chat_template.json", ReadChatSettings},
    {"tokenizer_config.json", ReadChatSettings},
};

}  // namespace

absl::StatusOr<Vocabulary> ReadFolderVocabulary(const TextAssets& assets) {
  Vocabulary vocabulary;
  if (const auto ranks = assets.files.find("tiktoken.model");
      ranks != assets.files.end() && !assets.files.contains("tokenizer.json")) {
    RETURN_IF_ERROR(WithContext(ReadTiktoken(ranks->second, vocabulary), ranks->first));
  } else if (!assets.files.contains("tokenizer.json")) {
    return NotFound(
        "there is no tokenizer.json; transformers writes one with "
        "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)");
  }
  RETURN_IF_ERROR(ReadJson(assets, "tokenizer.json",
                           [&](const Json& root) { return ReadTokenizer(root, vocabulary); }));
  RETURN_IF_ERROR(ReadJson(assets, "tokenizer_config.json", [&](const Json& root) {
    return ReadAddedTokensDecoder(root, vocabulary.tokens);
  }));
  return vocabulary;
}

absl::StatusOr<TextSettings> ReadFolderSettings(const TextAssets& assets) {
  TextSettings settings;
  for (const auto& file : kSettingsFiles) {
    RETURN_IF_ERROR(ReadJson(assets, file.first, [&](const Json& root) {
      file.second(root, settings);
      return absl::OkStatus();
    }));
  }
  if (const auto file = assets.files.find("chat_template.jinja"); file != assets.files.end()) {
    settings.chat.text = file->second;
  }
  if (const auto file = assets.files.find("additional_chat_templates/tool_use.jinja");
      file != assets.files.end()) {
    settings.chat.tool_use_text = file->second;
  }
  return settings;
}

}  // namespace plimsoll
