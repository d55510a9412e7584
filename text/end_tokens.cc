#include "text/end_tokens.h"

#include <algorithm>
#include <set>

namespace plimsoll {
namespace {

constexpr std::string_view kEndSpellings[] = {
    // The end of a document.
    "<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>", "<eos>", "[EOS]",
    // The end of a turn, or of a message that awaits a tool.
    "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|im_end|>", "<|ifm|im_end|>", "<|end|>",
    "<end_of_turn>", "<end_of_utterance>", "<turn|>", "<|tool_response>", "<|return|>", "<|call|>",
    "<|calls|>", "<|flush|>", "[EOT]", "[e~[",
    // What follows the middle of a fill-in: its end, padding, or the next file or repository.
    "<EOT>", "_<EOT>", "▁<EOT>", "<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]",
    "<|file_sep|>", "<|plamo:file_separator|>", "<|fim_repo|>", "<|repo_name|>", "<fim-repo>",
    "<REPO>", "<reponame>"};

// Where these exist, <|end|> parts the messages of one reply, as in gpt-oss.
bool HasChannels(const Tokenizer& tokenizer) {
  return (tokenizer.FindAdded("<|call|>") || tokenizer.FindAdded("<|calls|>")) &&
         (tokenizer.FindAdded("<|return|>") || tokenizer.FindAdded("<|flush|>"));
}

}  // namespace

bool IsEndSpelling(std::string_view spelling) {
  return std::ranges::find(kEndSpellings, spelling) != std::end(kEndSpellings);
}

std::vector<int32_t> FindEndTokens(const TextSettings& settings, const Tokenizer& tokenizer) {
  std::set<int32_t> ids;
  for (const int64_t id : settings.end_tokens) {
    if (id >= 0 && id < tokenizer.size()) ids.insert(static_cast<int32_t>(id));
  }
  const auto eos = settings.chat.special_tokens.find("eos_token");
  if (eos != settings.chat.special_tokens.end()) {
    if (const auto id = tokenizer.FindAdded(eos->second)) ids.insert(*id);
  }
  for (int32_t id = 0; id < tokenizer.size(); ++id) {
    const std::string_view spelling = tokenizer.Piece(id);
    if (!tokenizer.IsControl(id)) continue;
    // Where </s> is no control token, it is HTML.
    if (IsEndSpelling(spelling) || spelling == "</s>") ids.insert(id);
  }
  // Even if the file names it as the end of a turn.
  if (const auto end = tokenizer.FindAdded("<|end|>"); end && HasChannels(tokenizer))
    ids.erase(*end);
  return {ids.begin(), ids.end()};
}

}  // namespace plimsoll
