#ifndef PLIMSOLL_TEXT_REPLY_STOP_FILTER_H_
#define PLIMSOLL_TEXT_REPLY_STOP_FILTER_H_

#include <string>
#include <vector>

#include "text/reply/reply_text.h"
#include "text/reply/text_stream.h"

namespace plimsoll {

// Passes on what comes before the first stop string, with its origins and without hidden tokens.
class StopFilter {
 public:
  explicit StopFilter(const std::vector<std::string>& stop_strings) : stream_(stop_strings) {}

  // Holds back any possible start of a stop string.
  ReplyText Push(const ReplyText& text) {
    held_.Append(text);
    return Release(stream_.Push(text.str()));
  }
  // What was held back. The search starts afresh with the next text.
  ReplyText Flush() { return Release(stream_.Finish()); }

  std::string_view stop_string() const { return stream_.stop_string(); }

 private:
  ReplyText Release(const std::string& passed) {
    return held_.Take(passed.size()).Without(ReplyText::kHidden);
  }

  TextStream stream_;
  ReplyText held_;  // What `stream_` has not released.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_STOP_FILTER_H_
