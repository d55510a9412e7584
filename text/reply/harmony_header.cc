#include "text/reply/harmony_header.h"

#include <algorithm>
#include <vector>

#include "text/utf8.h"

namespace plimsoll::harmony {
namespace {

constexpr size_t kMaxHeaderBytes = 512;
constexpr std::string_view kTo = "to=";
constexpr std::string_view kAnalysis = "analysis";
constexpr std::string_view kRoutineWords[] = {kRole, kAnalysis, "commentary", "final", "json"};

// What stands between the markers and the white space.
std::vector<std::string_view> WordsOf(std::string_view header) {
  std::vector<std::string_view> words;
  while (!(header = TrimBlanksLeft(header)).empty()) {
    const auto* marker = std::ranges::find_if(
        kMarkers, [&](std::string_view each) { return header.starts_with(each); });
    if (marker != std::end(kMarkers)) {
      header.remove_prefix(marker->size());
      continue;
    }
    words.push_back(header.substr(0, header.find_first_of(" \t\r\n<", 1)));
    header.remove_prefix(words.back().size());
  }
  return words;
}

}  // namespace

void Header::AddMarker(std::string_view marker) {
  has_marker_ = true;
  if (marker == kStart) {
    has_start_ = true;
  } else {
    text_ += marker;
  }
}

bool Header::IsPlausible() const {
  return text_.size() <= kMaxHeaderBytes &&
         (has_marker_ || MatchStart(TrimBlanksLeft(text_), kTo) != Match::kNo);
}

// Of several channels, the last is taken as the model's correction.
bool Header::IsReasoning() const {
  const size_t channel = text_.rfind(kChannel);
  return channel != std::string::npos &&
         TrimBlanksLeft(std::string_view(text_).substr(channel + kChannel.size()))
             .starts_with(kAnalysis);
}

std::string_view Header::Recipient() const {
  for (const std::string_view word : WordsOf(AsWritten())) {
    if (!word.starts_with(kTo)) continue;
    const std::string_view recipient = word.substr(kTo.size());
    if (!recipient.empty() && recipient != kRole && recipient != "user") return recipient;
  }
  return {};
}

bool Header::SaysNothing(ReplyEnd end) const {
  return std::ranges::all_of(WordsOf(text_), [&](std::string_view word) {
    const bool may_be_cut = end == ReplyEnd::kCutOff && text_.ends_with(word);
    return std::ranges::any_of(kRoutineWords, [&](std::string_view routine) {
      return may_be_cut ? routine.starts_with(word) : routine == word;
    });
  });
}

std::string_view Header::AsWritten() const {
  return std::string_view(text_).substr(has_start_ && text_.starts_with(kRole) ? kRole.size() : 0);
}

}  // namespace plimsoll::harmony
