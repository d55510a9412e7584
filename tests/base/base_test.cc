#include "base/address.h"
#include "base/log.h"
#include "base/size.h"
#include "tests/support/status_matchers.h"

namespace plimsoll {
namespace {

TEST(SizeTest, EverySpellingGivesTheSameBytes) {
  for (const char* text : {"24G", "24 GiB", "24gb", " 24Gi\r", "24576MiB", "0.0234375T"}) {
    ASSERT_OK_AND_ASSIGN(const int64_t bytes, ParseSize(text));
    EXPECT_EQ(bytes, 24 * kGiB) << text;
  }
  EXPECT_EQ(*ParseSize("0"), 0);
  EXPECT_EQ(*ParseSize("17B"), 17);
}

TEST(SizeTest, RefusesWhatWouldBeAGuess) {
  for (const char* text : {"", "24", "G", "-1G", "1,5G", "1.2.3G", "24 Gbit", "1e3M", "9999T"}) {
    EXPECT_THAT(ParseSize(text), FailsWith(absl::StatusCode::kInvalidArgument, text));
  }
}

TEST(SizeTest, FormatsInTheLargestUnit) {
  EXPECT_EQ(FormatSize(1023), "1023 B");
  EXPECT_EQ(FormatSize(1536 * kKiB), "1.5 MiB");
  EXPECT_EQ(FormatSize(-2 * kGiB), "-2.0 GiB");
}

TEST(AddressTest, FillsInWhatIsLeftOut) {
  const std::pair<const char*, const char*> cases[] = {
      {"Alpha:80", "alpha:80"}, {" alpha\r", "alpha:7470"}, {"80", "127.0.0.1:80"},
      {":0", "127.0.0.1:0"},    {"[::1]:80", "[::1]:80"},   {"fe80::1", "[fe80::1]:7470"}};
  for (const auto& [typed, meant] : cases) {
    ASSERT_OK_AND_ASSIGN(const Address address, ParseAddress(typed, kDefaultGrpcPort));
    EXPECT_EQ(address.ToString(), meant);
  }
  for (const char* text : {"", "alpha:", "alpha:65536", "http://alpha:80", "two words"}) {
    EXPECT_THAT(ParseAddress(text, 1), FailsWith(absl::StatusCode::kInvalidArgument, "HOST:PORT"));
  }
}

TEST(AddressTest, OnlyRealLoopbackCounts) {
  for (const char* host : {"localhost", "127.0.0.2", "::1"}) EXPECT_TRUE(IsLoopback(host));
  for (const char* host : {"0.0.0.0", "::", "127.example"}) EXPECT_FALSE(IsLoopback(host));
  EXPECT_EQ(InterfaceWith("127.0.0.1"), "lo");
}

TEST(LogTest, ControlCharactersStayText) {
  EXPECT_EQ(Printable("caf\xc3\xa9\n\x1b[2J"), "caf\xc3\xa9\\x0a\\x1b[2J");
  EXPECT_EQ(Printable("\u009b\u202e\x7f"), R"(\xc2\x9b\xe2\x80\xae\x7f)");
  EXPECT_EQ(Printable("\x9b \xc3"), R"(\x9b \xc3)") << "bytes that are not UTF-8";
  EXPECT_EQ(Printable(std::string_view("\0\t\r", 3), "\t"), "\\x00\t\\x0d");
  EXPECT_EQ(Printable("\u011b\u05d0\U0001f469\u200d"), "\u011b\u05d0\U0001f469\u200d");
}

}  // namespace
}  // namespace plimsoll
