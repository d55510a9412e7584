#ifndef PLIMSOLL_TEXT_REPLY_REPLY_PARSER_H_
#define PLIMSOLL_TEXT_REPLY_REPLY_PARSER_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/reply/reply_format.h"
#include "text/reply/reply_reader.h"
#include "text/reply/reply_text.h"
#include "text/reply/text_stream.h"

namespace plimsoll {

// Sorts a reply's tokens, as they stream, into reasoning, content and tool calls. It decodes the
// characters, and leaves the rest to the format's reader. Deltas are whole UTF-8, and their sum
// does not depend on how the text is cut.
class ReplyParser {
 public:
  explicit ReplyParser(const ReplyFormat& format, std::vector<std::string> stop_strings = {});

  // The bytes of an ordinary token.
  ReplyDelta PushText(std::string_view piece);
  // An added or a control token. Either may be a marker; if not, only an added one prints.
  ReplyDelta PushToken(std::string_view spelling, bool is_control);
  ReplyDelta Finish(ReplyEnd end);

  // A stop string has appeared. Neither it nor anything after it is ever returned.
  bool stopped() const { return reader_->stopped(); }
  std::string_view stop_string() const { return reader_->stop_string(); }

 private:
  void Read(std::string_view piece, ReplyText::Origin origin, ReplyDelta& delta);

  std::vector<std::string> stop_strings_;
  TextStream characters_;
  std::unique_ptr<ReplyReader> reader_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_REPLY_PARSER_H_
