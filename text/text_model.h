// Everything about a model that concerns text, and none of its weights.
#ifndef PLIMSOLL_TEXT_TEXT_MODEL_H_
#define PLIMSOLL_TEXT_TEXT_MODEL_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/model.h"
#include "text/chat/chat_template.h"
#include "text/pooling.h"
#include "text/reply/reply_format.h"
#include "text/request_defaults.h"
#include "text/tokenizer/tokenizer.h"

namespace plimsoll {

struct TextModel {
  Tokenizer tokenizer;
  std::optional<ChatTemplate> chat_template;  // Base models have none.
  // Starts every chat once, whether or not the template writes it. Set for a GGUF that asks for a
  // BOS: llama.cpp adds it there, so exporters delete it from their templates.
  std::optional<int32_t> chat_bos;
  std::vector<int32_t> end_tokens;         // Each ends a reply. Sorted.
  std::vector<int32_t> suppressed_tokens;  // Never generated. Sorted.
  ReplyFormat reply_format;                // Of its chats, before FormatAfter fits it to one.
  bool template_reasons = false;           // The template mentions a delimiter of reasoning.
  RequestDefaults defaults;                // The publisher's, which a server may lay its own over.
  absl::StatusOr<Pooling> pooling = Pooling::kUnstated;
};

// Refuses an unknown kind of tokenizer or pre-tokenizer by name.
absl::StatusOr<Tokenizer> LoadTokenizer(const TextAssets& assets);

// `template_override` is Jinja text, and must parse. The model's own template need not: its error
// comes when chatting.
absl::StatusOr<TextModel> LoadTextModel(const TextAssets& assets,
                                        const std::optional<std::string>& template_override);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_TEXT_MODEL_H_
