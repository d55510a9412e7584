#ifndef PLIMSOLL_TEXT_REPLY_REPLY_TEXT_H_
#define PLIMSOLL_TEXT_REPLY_REPLY_TEXT_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/utf8.h"

namespace plimsoll {

// Part of a reply, which remembers how each byte was generated. That tells the token </think> from
// a model that spells "</think>" in ordinary tokens, to talk about it.
class ReplyText {
 public:
  enum Origin : uint8_t {
    kSpelled,
    kAddedToken,    // Part of a marker that is one token, and that prints as text elsewhere.
    kControlToken,  // Part of a marker that is one token, and that never prints.
    kHidden,        // Part of any other control token. Only stop strings see it.
  };

  ReplyText() = default;
  explicit ReplyText(std::string_view text, Origin origin = kSpelled)
      : text_(text), origins_(text.size(), origin) {}

  std::string_view str() const { return std::string_view(text_).substr(start_); }
  size_t size() const { return text_.size() - start_; }
  bool empty() const { return size() == 0; }
  Origin origin(size_t offset) const { return origins_[start_ + offset]; }
  bool IsToken(size_t offset) const { return origin(offset) != kSpelled; }

  // Whether `next` only lengthens the white space that this ends in. That decides nothing, and to
  // look at such a run again for each token would take quadratic time.
  bool IsMoreWhiteSpace(const ReplyText& next) const {
    return !empty() && TrimBlanksLeft(str().substr(size() - 1)).empty() &&
           TrimBlanksLeft(next.str()).empty();
  }

  void Append(const ReplyText& other) {
    text_ += other.str();
    origins_.insert(origins_.end(), other.origins_.end() - std::ssize(other), other.origins_.end());
  }

  // Removes up to `size` bytes from the front, and returns them.
  ReplyText Take(size_t size = std::string::npos) {
    ReplyText taken;
    taken.text_ = str().substr(0, size);
    const auto first = origins_.end() - std::ssize(*this);
    taken.origins_.assign(first, first + std::ssize(taken));
    start_ += taken.size();
    if (start_ > this->size()) {
      origins_.erase(origins_.begin(), first + std::ssize(taken));
      text_.erase(0, std::exchange(start_, 0));
    }
    return taken;
  }

  ReplyText Without(Origin unwanted) const {
    ReplyText kept;
    for (size_t i = start_; i < text_.size(); ++i) {
      if (origins_[i] == unwanted) continue;
      kept.text_ += text_[i];
      kept.origins_.push_back(origins_[i]);
    }
    return kept;
  }

 private:
  std::string text_;
  std::vector<Origin> origins_;  // One for each byte.
  size_t start_ = 0;             // What was taken is erased only once it outweighs the rest.
};

// Whether text that is still arriving starts with something. Ordered, so std::max is "or".
enum class Match : uint8_t { kNo, kMaybe, kYes };

inline Match MatchStart(std::string_view text, std::string_view marker) {
  if (text.starts_with(marker)) return Match::kYes;
  return marker.starts_with(text) ? Match::kMaybe : Match::kNo;
}

// Why no more text will come. Only a model that ended its reply itself can have finished a call or
// a thought without closing it.
enum class ReplyEnd : uint8_t { kEndToken, kCutOff };

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_REPLY_TEXT_H_
