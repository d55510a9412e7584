#include "text/reply/text_stream.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "text/utf8.h"

namespace plimsoll {
namespace {

constexpr std::string_view kReplacement = "\uFFFD";

// Unicode's table of well-formed byte sequences. A decoder for whole texts does not tell a
// character that is unfinished from one that is broken.
struct Sequence {
  uint8_t first_low, first_high, second_low, second_high;
  size_t size;
};
constexpr Sequence kSequences[] = {
    {0x00, 0x7F, 0x00, 0x00, 1}, {0xC2, 0xDF, 0x80, 0xBF, 2}, {0xE0, 0xE0, 0xA0, 0xBF, 3},
    {0xE1, 0xEC, 0x80, 0xBF, 3}, {0xED, 0xED, 0x80, 0x9F, 3}, {0xEE, 0xEF, 0x80, 0xBF, 3},
    {0xF0, 0xF0, 0x90, 0xBF, 4}, {0xF1, 0xF3, 0x80, 0xBF, 4}, {0xF4, 0xF4, 0x80, 0x8F, 4},
};

const Sequence* SequenceStarting(uint8_t first) {
  for (const Sequence& sequence : kSequences) {
    if (first >= sequence.first_low && first <= sequence.first_high) return &sequence;
  }
  return nullptr;
}

bool Continues(std::string_view unfinished, uint8_t byte) {
  if (unfinished.size() > 1) return byte >= 0x80 && byte <= 0xBF;
  const Sequence* sequence = SequenceStarting(unfinished[0]);
  return byte >= sequence->second_low && byte <= sequence->second_high;
}

}  // namespace

TextStream::Stop::Stop(std::string stop_string)
    : text(std::move(stop_string)), fallback(text.size() + 1) {
  for (size_t i = 1; i < text.size(); ++i) {
    Advance(text[i]);
    fallback[i + 1] = matched;
  }
  matched = 0;
}

void TextStream::Stop::Advance(char byte) {
  while (matched > 0 && (matched == text.size() || text[matched] != byte)) {
    matched = fallback[matched];
  }
  if (text[matched] == byte) ++matched;
}

TextStream::TextStream(const std::vector<std::string>& stop_strings) {
  for (const std::string& text : stop_strings) {
    // One that is not UTF-8 cannot appear, and matching it would cut a character in two.
    if (!text.empty() && CheckUtf8(text).ok()) stops_.emplace_back(text);
  }
}

std::string TextStream::Push(std::string_view piece) {
  std::string characters;
  for (const char byte : piece) {
    if (!unfinished_.empty() && !Continues(unfinished_, byte)) {
      characters += kReplacement;
      unfinished_.clear();
    }
    unfinished_ += byte;
    const Sequence* sequence = SequenceStarting(unfinished_[0]);
    if (sequence == nullptr || unfinished_.size() == sequence->size) {
      characters += sequence == nullptr ? kReplacement : unfinished_;
      unfinished_.clear();
    }
  }
  return Release(characters);
}

std::string TextStream::Finish() {
  std::string text = Release(unfinished_.empty() ? "" : kReplacement);
  unfinished_.clear();
  for (Stop& stop : stops_) stop.matched = 0;
  return text + std::exchange(held_, {});
}

std::string TextStream::Release(std::string_view characters) {
  if (stopped()) return {};
  for (const char byte : characters) {
    held_ += byte;
    size_t stop_size = 0;
    for (Stop& stop : stops_) {
      stop.Advance(byte);
      if (stop.matched == stop.text.size()) stop_size = std::max(stop_size, stop.matched);
    }
    if (stop_size > 0) {
      stop_string_ = held_.substr(held_.size() - stop_size);
      held_.resize(held_.size() - stop_size);
      return std::exchange(held_, {});
    }
  }
  size_t keep = 0;
  for (const Stop& stop : stops_) keep = std::max(keep, stop.matched);
  std::string released = held_.substr(0, held_.size() - keep);
  held_.erase(0, released.size());
  return released;
}

}  // namespace plimsoll
