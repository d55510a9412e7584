#include "text/text_model.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/status.h"
#include "text/end_tokens.h"
#include "text/reply/reasoning_markers.h"
#include "text/text_settings.h"

namespace plimsoll {
namespace {

// Some publishers do not flag their turn markers as special: DeepSeek's <｜User｜>, for one. Nor do
// GGUFs flag Gemma 4's <|channel> and <channel|>.
bool IsUnflaggedControl(const VocabularyEntry& token) {
  const std::string_view spelling = token.spelling;
  if (IsEndSpelling(spelling)) return true;
  return token.kind == TokenKind::kAdded &&
         ((spelling.starts_with("<|") && spelling.ends_with('>')) ||
          (spelling.starts_with('<') && spelling.ends_with("|>")) ||
          (spelling.starts_with("<｜") && spelling.ends_with("｜>")) ||
          spelling == "<start_of_turn>");
}

std::vector<int32_t> KnownTokens(const std::vector<int64_t>& ids, const Tokenizer& tokenizer) {
  std::set<int32_t> known;
  for (const int64_t id : ids) {
    if (id >= 0 && id < tokenizer.size()) known.insert(static_cast<int32_t>(id));
  }
  return {known.begin(), known.end()};
}

ReplyFormat FindReplyFormat(const ChatTemplate& chat_template, std::string_view template_source,
                            const Tokenizer& tokenizer) {
  if (chat_template.is_harmony()) return HarmonyFormat::For(tokenizer);
  const Conversation sample = {.messages = {{.role = "user", .content = "?"},
                                            {.role = "assistant",
                                             .content = std::string(kSampleAnswer),
                                             .reasoning_content = std::string(kSampleReasoning)}},
                               .add_generation_prompt = false};
  const MarkedText rendered =
      chat_template.Render(sample, absl::UnixEpoch()).value_or(MarkedText());
  return TaggedFormat::For(chat_template.tool_style(),
                           FindReasoningMarkers(template_source, rendered.str(), tokenizer),
                           tokenizer);
}

}  // namespace

absl::StatusOr<Tokenizer> LoadTokenizer(const TextAssets& assets) {
  absl::StatusOr<Vocabulary> vocabulary =
      assets.gguf ? ReadGgufVocabulary(*assets.gguf) : ReadFolderVocabulary(assets);
  RETURN_IF_ERROR(WithContext(vocabulary.status(), assets.origin));
  for (VocabularyEntry& token : vocabulary->tokens) {
    if (IsUnflaggedControl(token)) token.kind = TokenKind::kControl;
  }
  absl::StatusOr<Tokenizer> tokenizer = Tokenizer::Create(*std::move(vocabulary));
  RETURN_IF_ERROR(WithContext(tokenizer.status(), assets.origin));
  return tokenizer;
}

absl::StatusOr<TextModel> LoadTextModel(const TextAssets& assets,
                                        const std::optional<std::string>& template_override) {
  ASSIGN_OR_RETURN(const Tokenizer tokenizer, LoadTokenizer(assets));
  absl::StatusOr<TextSettings> settings =
      assets.gguf ? ReadGgufSettings(*assets.gguf) : ReadFolderSettings(assets);
  RETURN_IF_ERROR(WithContext(settings.status(), assets.origin));
  const absl::StatusOr<RequestDefaults> modelfile = ReadOllamaDefaults(assets);
  RETURN_IF_ERROR(WithContext(modelfile.status(), assets.origin));
  TextModel model = {.tokenizer = tokenizer,
                     .chat_bos = assets.gguf ? tokenizer.bos() : std::nullopt,
                     .end_tokens = FindEndTokens(*settings, tokenizer),
                     .suppressed_tokens = KnownTokens(settings->suppressed_tokens, tokenizer),
                     .defaults = modelfile->Or({.sampling = settings->sampling}),
                     .pooling = ReadPooling(assets)};
  ChatTemplate::Source& chat = settings->chat;
  if (template_override) {
    if (template_override->empty()) return InvalidArgument("the chat template is empty");
    chat.text = *template_override;
    chat.tool_use_text.clear();
  }
  if (chat.text.empty()) return model;
  model.chat_template.emplace(chat);
  if (template_override) RETURN_IF_ERROR(model.chat_template->status());
  model.reply_format = FindReplyFormat(*model.chat_template, chat.text, tokenizer);
  for (const std::string& delimiter : ReasoningDelimitersOf(model.reply_format)) {
    model.template_reasons |= chat.text.find(delimiter) != std::string::npos;
  }
  return model;
}

}  // namespace plimsoll
