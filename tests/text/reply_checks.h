// In the tests' replies, ‹...› is an added token and «...» a control token. The rest is ordinary
// text.
#ifndef PLIMSOLL_TESTS_TEXT_REPLY_CHECKS_H_
#define PLIMSOLL_TESTS_TEXT_REPLY_CHECKS_H_

#include <algorithm>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "text/reply/reply_parser.h"

namespace plimsoll {

// The pieces of calls, put together as a client does.
struct JoinedPieces {
  void Add(const ReplyDelta& delta) {
    for (const CallPiece& piece : delta.call_pieces) {
      if (!piece.name.empty()) unfinished += std::exchange(open, {});
      EXPECT_NE(piece.name.empty(), open.empty());
      open += piece.name + piece.arguments;
      if (piece.is_last) whole += std::exchange(open, {});
    }
  }

  // Each is "name{arguments}name{arguments}".
  std::string whole;
  std::string unfinished;  // Those that another call came after.
  std::string open;
};

// "reasoning|content|name{arguments}name{arguments}".
inline std::string Parsed(const ReplyFormat& format, std::string_view reply, size_t piece_size,
                          ReplyEnd end = ReplyEnd::kEndToken,
                          const std::vector<std::string>& stops = {},
                          JoinedPieces* joined = nullptr) {
  ReplyParser parser(format, stops);
  std::string reasoning, content, calls;
  JoinedPieces pieces;
  const auto add = [&](const ReplyDelta& delta) {
    pieces.Add(delta);
    reasoning += delta.reasoning_content;
    content += delta.content;
    for (const ToolCall& call : delta.tool_calls) calls += call.name + call.arguments_json;
  };
  while (!reply.empty()) {
    const size_t text_size = std::min({reply.find("‹"), reply.find("«"), reply.size(), piece_size});
    if (text_size > 0) {
      add(parser.PushText(reply.substr(0, text_size)));
      reply.remove_prefix(text_size);
      continue;
    }
    const bool is_control = reply.starts_with("«");
    const std::string_view right = is_control ? "»" : "›";
    const size_t end_of_token = reply.find(right);
    add(parser.PushToken(reply.substr(right.size(), end_of_token - right.size()), is_control));
    reply.remove_prefix(end_of_token + right.size());
  }
  add(parser.Finish(end));
  EXPECT_EQ(pieces.whole, calls);
  if (joined != nullptr) *joined = pieces;
  return reasoning + "|" + content + "|" + calls;
}

inline void ExpectParse(const ReplyFormat& format, const std::string& reply,
                        const std::string& expected, ReplyEnd end = ReplyEnd::kEndToken) {
  for (const size_t size : {1, 2, 3, 7, 1000}) {
    JoinedPieces pieces;
    ASSERT_EQ(Parsed(format, reply, size, end, {}, &pieces), expected)
        << reply << "\nin pieces of " << size;
    // A call is left unfinished only if it comes out as content.
    if (expected.find("||") != std::string::npos) {
      ASSERT_EQ(pieces.unfinished + pieces.open, "") << reply << "\nin pieces of " << size;
    }
  }
}

inline void ExpectContent(const ReplyFormat& format, const std::string& reply,
                          ReplyEnd end = ReplyEnd::kEndToken) {
  ExpectParse(format, reply, Parsed({}, reply, 1), end);
}

// Replies strung together from `parts`, with and without stop strings, and ended in both ways.
inline void ExpectCutsChangeNothing(const ReplyFormat& format,
                                    const std::vector<std::string>& parts) {
  std::mt19937 random(1);
  for (int round = 0; round < 3'000; ++round) {
    const ReplyEnd end = random() % 4 == 0 ? ReplyEnd::kCutOff : ReplyEnd::kEndToken;
    std::vector<std::string> stops;
    if (random() % 4 == 0) stops = {"aé", "}\n"};
    std::string reply;
    for (int count = 1 + round % 12; count > 0; --count) reply += parts[random() % parts.size()];
    ASSERT_EQ(Parsed(format, reply, 1 + random() % 7, end, stops),
              Parsed(format, reply, 9999, end, stops))
        << reply;
  }
}

}  // namespace plimsoll

#endif  // PLIMSOLL_TESTS_TEXT_REPLY_CHECKS_H_
