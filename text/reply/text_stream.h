#ifndef PLIMSOLL_TEXT_REPLY_TEXT_STREAM_H_
#define PLIMSOLL_TEXT_REPLY_TEXT_STREAM_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll {

// Turns a reply's token pieces into text that can be sent, up to the first stop string. The text
// does not depend on how the bytes are cut into pieces.
class TextStream {
 public:
  // Empty stop strings are ignored.
  explicit TextStream(const std::vector<std::string>& stop_strings = {});

  // Returns whole, valid UTF-8, with U+FFFD for bad bytes. Holds back an unfinished character and
  // any possible start of a stop string. Returns nothing once stopped.
  std::string Push(std::string_view piece);

  // A stop string has appeared. Neither it nor anything after it is ever returned.
  bool stopped() const { return !stop_string_.empty(); }
  std::string_view stop_string() const { return stop_string_; }

  // What was held back, when the text ends for another reason. Another text may follow.
  std::string Finish();

 private:
  // A Knuth-Morris-Pratt matcher, so that the cost of a byte does not grow with the stop string.
  struct Stop {
    explicit Stop(std::string stop_string);
    void Advance(char byte);

    std::string text;
    std::vector<size_t> fallback;  // [n]: the longest proper border of the first n bytes.
    size_t matched = 0;
  };

  std::string Release(std::string_view characters);

  std::vector<Stop> stops_;
  std::string unfinished_;  // The first bytes of a character.
  std::string held_;
  std::string stop_string_;  // The one that has appeared.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_TEXT_STREAM_H_
