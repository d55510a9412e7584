#include "text/fill_in.h"

#include "base/status.h"

namespace plimsoll {
namespace {

// What stands before the prefix, the suffix and the middle. With no marker for the middle, the
// suffix comes first and the model goes straight on from the prefix.
struct FillInMarkers {
  std::string_view prefix, suffix, middle;
};
constexpr FillInMarkers kFillInMarkers[] = {
    {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"},     // Qwen, CodeGemma
    {"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},           // StarCoder, Granite
    {"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"},     // DeepSeek
    {"<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"},  // GLM
    {"[PREFIX]", "[SUFFIX]"},                                   // Codestral
};

}  // namespace

absl::StatusOr<std::vector<int32_t>> EncodeFillIn(const Tokenizer& tokenizer,
                                                  std::string_view prefix,
                                                  std::string_view suffix) {
  const auto is_known = [&](std::string_view marker) {
    return marker.empty() || tokenizer.FindAdded(marker);
  };
  for (const FillInMarkers& markers : kFillInMarkers) {
    if (!is_known(markers.prefix) || !is_known(markers.suffix) || !is_known(markers.middle))
      continue;
    const bool suffix_leads = markers.middle.empty();
    MarkedText text;
    text.Append(suffix_leads ? markers.suffix : markers.prefix);
    text.Append(suffix_leads ? suffix : prefix, Author::kUser);
    text.Append(suffix_leads ? markers.prefix : markers.suffix);
    text.Append(suffix_leads ? prefix : suffix, Author::kUser);
    text.Append(markers.middle);
    return tokenizer.Encode(text);
  }
  return Unsupported(
      "this model has no tokens for filling in the middle, such as <|fim_prefix|>; leave the "
      "suffix "
      "out, or serve a code model that has them");
}

}  // namespace plimsoll
