#include "text/reply/reasoning_markers.h"

#include <algorithm>
#include <array>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

constexpr size_t kMaxMarkerBytes = 48;
constexpr size_t kMaxMarkerPairs = 8;
constexpr std::pair<std::string_view, std::string_view> kTagBrackets[] = {
    {"<", ">"}, {"[", "]"}, {"◁", "▷"}};

// The tag that `text` starts with, or nothing. Quotes rule out a template's message['reasoning'].
std::string_view LeadingTag(std::string_view text) {
  for (const auto& [left, right] : kTagBrackets) {
    if (!text.starts_with(left)) continue;
    const size_t end = text.substr(0, kMaxMarkerBytes).find(right);
    if (end == std::string::npos) continue;
    const std::string_view tag = text.substr(0, end + right.size());
    if (tag.find_first_of(" \t\r\n'\"<[", 1) == std::string::npos) return tag;
  }
  return {};
}

bool IsNamedForThinking(std::string_view tag) {
  const std::string lower = absl::AsciiStrToLower(std::string(tag));
  return std::ranges::any_of(std::array{"think", "thought", "reason"},
                             [&](const char* word) { return lower.find(word) != lower.npos; });
}

// The ways in which a closer is made from its opener.
std::vector<std::string> PossibleClosers(const std::string& opener) {
  const size_t bracket_size = CharacterAt(opener, 0).size;
  return {std::string(opener).insert(bracket_size, "/"),
          absl::StrReplaceAll(opener, {{"<|", "<|/"}}),
          absl::StrReplaceAll(
              opener, {{"start", "end"}, {"START", "END"}, {"begin", "end"}, {"BEGIN", "END"}})};
}

std::set<std::string> ThinkingTags(std::string_view template_source, const Tokenizer& tokenizer) {
  std::set<std::string> tags;
  const auto consider = [&](std::string_view text) {
    const std::string_view tag = LeadingTag(text);
    if (!tag.empty() && IsNamedForThinking(tag) && CheckUtf8(tag).ok()) tags.emplace(tag);
  };
  for (size_t at = 0; at < template_source.size(); ++at) consider(template_source.substr(at));
  for (int32_t id = 0; id < tokenizer.size(); ++id) {
    if (tokenizer.IsAdded(id)) consider(tokenizer.Piece(id));
  }
  return tags;
}

// The tags on both sides of the sample reasoning, if only they stand between it and the answer.
ReasoningMarkers TagsAroundSample(std::string_view rendered) {
  const size_t reasoning = rendered.rfind(kSampleReasoning);
  const size_t answer = rendered.find(kSampleAnswer, reasoning);
  if (answer == std::string::npos) return {};
  const size_t end = reasoning + kSampleReasoning.size();
  const std::string_view closer =
      TrimBlanksRight(TrimBlanksLeft(rendered.substr(end, answer - end)));
  const std::string_view before = TrimBlanksRight(rendered.substr(0, reasoning));
  const std::string_view opener = before.substr(std::min(before.find_last_of("<["), before.size()));
  if (LeadingTag(opener) != opener || LeadingTag(closer) != closer) return {};
  return {std::string(opener), std::string(closer)};
}

}  // namespace

std::vector<ReasoningMarkers> FindReasoningMarkers(std::string_view template_source,
                                                   std::string_view rendered,
                                                   const Tokenizer& tokenizer) {
  std::vector<ReasoningMarkers> pairs;
  const auto add = [&](ReasoningMarkers pair) {
    if (pair.opener.empty() || pair.closer.empty() || pair.opener == pair.closer) return;
    pair.closer_is_token = tokenizer.FindAdded(pair.closer).has_value();
    const bool is_new = std::ranges::count(pairs, pair.opener, &ReasoningMarkers::opener) == 0;
    if (is_new && pairs.size() < kMaxMarkerPairs) pairs.push_back(std::move(pair));
  };
  add(TagsAroundSample(rendered));
  add({"<think>", "</think>"});
  const ReasoningMarkers gemma = {
      .opener = "<|channel>", .closer = "<channel|>", .label = "thought"};
  if (tokenizer.FindAdded(gemma.closer) ||
      template_source.find(gemma.closer) != std::string::npos) {
    add(gemma);
  }
  const std::set<std::string> tags = ThinkingTags(template_source, tokenizer);
  for (const std::string& opener : tags) {
    for (const std::string& closer : PossibleClosers(opener)) {
      if (tags.contains(closer)) add({opener, closer});
    }
  }
  return pairs;
}

}  // namespace plimsoll
