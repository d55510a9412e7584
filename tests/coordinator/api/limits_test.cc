// The parts of the front door that need no socket.
#include <sys/resource.h>

#include <fstream>
#include <list>
#include <random>

#include "coordinator/api/json_input.h"
#include "coordinator/net/connection_table.h"
#include "coordinator/net/http/web_guard.h"
#include "coordinator/request/memory_budget.h"
#include "nlohmann/json.hpp"
#include "tests/support/status_matchers.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/vocabulary.h"

namespace plimsoll {
namespace {

TEST(MemoryBudgetTest, EachSizeOfClaimLeavesRoomForSmallerOnes) {
  MemoryBudget budget;
  std::list<Claim> claims;
  for (const int64_t bytes : {16 * kMiB, kMiB, 32 * kKiB, kKiB}) {
    ASSERT_OK(claims.emplace_back(budget).Resize(bytes));
    absl::Status status;
    while (status.ok()) status = claims.emplace_back(budget).Resize(bytes);
    EXPECT_THAT(status, FailsWith(absl::StatusCode::kResourceExhausted, "--request-memory"));
    EXPECT_LE(budget.claimed_bytes(), budget.pool_bytes());
  }
  EXPECT_OK(claims.front().Resize(15 * kMiB));  // Shrinking never fails.
  claims.clear();
  EXPECT_EQ(budget.claimed_bytes(), 0);
}

// A sanitizer's allocator takes more.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
// Exits with 0 if `text` has that many tokens, and they are found in the memory allowed for that.
void TokenizeWithinTheEstimate(const Tokenizer& tokenizer, std::string_view text, size_t tokens) {
  int64_t data_pages = 0;
  std::ifstream statm("/proc/self/statm");
  for (int field = 0; field < 6; ++field) statm >> data_pages;
  const rlim_t most = data_pages * getpagesize() + BytesToTokenize(text.size());
  const rlimit limit{most, most};
  _exit(setrlimit(RLIMIT_DATA, &limit) != 0 || tokenizer.Encode(text, {})->size() != tokens);
}

TEST(MemoryBudgetTest, ATextThatIsOneWordIsTokenisedWithinItsEstimate) {
  Vocabulary vocabulary{.merges = {{"a", "a"}, {"aa", "a"}, {"aa", "aa"}}};
  for (const char* spelling : {"a", "aa", "aaa", "aaaa", "b"}) {
    vocabulary.tokens.push_back({spelling, TokenKind::kNormal});
  }
  ASSERT_OK_AND_ASSIGN(const Tokenizer tokenizer, Tokenizer::Create(vocabulary));
  constexpr size_t kBytes = kMiB + 4;  // Just past a power of two, where doubling wastes most.
  EXPECT_EXIT(TokenizeWithinTheEstimate(tokenizer, std::string(kBytes, 'a'), kBytes / 4),
              testing::ExitedWithCode(0), "");
  EXPECT_EXIT(TokenizeWithinTheEstimate(tokenizer, std::string(kBytes, 'b'), kBytes),
              testing::ExitedWithCode(0), "");
}
#endif

TEST(MemoryBudgetTest, ARunningRequestGrowsWhereANewOneIsRefusedAndLeavesRoomForSmallOnes) {
  MemoryBudget budget;
  std::list<Claim> uploads;
  while (uploads.emplace_back(budget).Resize(16 * kMiB).ok()) continue;
  Claim running(budget);
  EXPECT_FALSE(running.Resize(4 * kMiB).ok());
  int64_t bytes = 0;
  while (running.ResizeRunning(bytes + kMiB).ok()) bytes += kMiB;
  EXPECT_EQ(bytes, 36 * kMiB);
  EXPECT_OK(Claim(budget).Resize(256 * kKiB));
}

TEST(MemoryBudgetTest, WhatCanNeverFitIsNotWorthARetry) {
  MemoryBudget budget(64 * kMiB);
  EXPECT_THAT(Claim(budget).Resize(20 * kMiB), FailsWith(absl::StatusCode::kOutOfRange, "18"));
  EXPECT_OK(budget.CheckWork(32 * kMiB));
  EXPECT_THAT(budget.CheckWork(33 * kMiB), FailsWith(absl::StatusCode::kOutOfRange, "33"));
}

class ConnectionTableTest : public testing::Test {
 protected:
  ConnectionTable::Seat& Open() {
    return seats_.emplace_back(table_, [this, id = seats_.size()] { evicted_.push_back(id); });
  }

  ConnectionTable table_{/*capacity=*/16, /*most_idle_bytes=*/400};
  std::list<ConnectionTable::Seat> seats_;
  std::vector<size_t> evicted_;
};

TEST_F(ConnectionTableTest, ClientsLeaveRoomForWorkersAndOnlyIdleConnectionsAreEvicted) {
  for (int i = 0; i < 14; ++i) ASSERT_OK(Open().SetBusy());
  EXPECT_THAT(Open().SetBusy(), FailsWith(absl::StatusCode::kResourceExhausted, "open files"));
  Open().SetReserved();
  for (int i = 0; i < 3; ++i) Open();
  EXPECT_THAT(evicted_, testing::ElementsAre(14, 16, 17));
}

TEST_F(ConnectionTableTest, IdleMemoryIsTakenFromTheOldestOrFromOneThatHoldsTooMuch) {
  for (int i = 0; i < 4; ++i) Open().SetIdle(100);
  seats_.front().Renew();
  Open().SetIdle(100);
  Open().SetIdle(101);
  EXPECT_THAT(evicted_, testing::ElementsAre(1, 5));
}

TEST(WebGuardTest, OriginsAreReadAsUsersTypeThem) {
  EXPECT_EQ(*ParseOrigin(" HTTPS://Chat.Example.com:443/\r"), "https://chat.example.com");
  EXPECT_EQ(*ParseOrigin("http://[::1]:3000"), "http://[::1]:3000");
  for (const char* wrong : {"example.com", "http://a/page", "http://*.a.com", "http://", ""}) {
    EXPECT_THAT(ParseOrigin(wrong), FailsWith(absl::StatusCode::kInvalidArgument, "SCHEME://HOST"));
  }
}

TEST(WebGuardTest, OnlyNamesThatAStrangerCannotRebindPass) {
  const WebGuard guard{.own_name = "tower", .hosts = {*ParseHostName("LLM.example.com:443")}};
  for (const char* host : {"", "127.0.0.1:7480", "[::1]:7480", "10.0.0.2", "LocalHost:1",
                           "localhost.", "app.localhost", "tower:7480", "llm.example.com"}) {
    EXPECT_OK(guard.CheckHost({.host = host})) << host;
  }
  for (const char* host : {"example.com", "localhost.example.com", "127.0.0.1.example.com", "*",
                           "notlocalhost", "a.llm.example.com", "localhost, example.com"}) {
    EXPECT_TRUE(absl::IsPermissionDenied(guard.CheckHost({.host = host}))) << host;
  }
}

std::string RandomJson(std::mt19937& random, int depth) {
  constexpr const char* kLeaves[] = {"null", "true", "-3", "1.5e3", R"("é\n")", "[]", "{}"};
  if (depth == 0) return kLeaves[random() % std::size(kLeaves)];
  const bool is_object = depth == 4 || random() % 2 == 0;
  std::string members;
  for (int i = static_cast<int>(random() % 6); i >= 0; --i) {
    if (is_object) members += fmt::format(R"("{}":)", random() % 5);  // Keys repeat.
    members += RandomJson(random, static_cast<int>(random() % depth)) + (i > 0 ? "," : "");
  }
  return is_object ? "{" + members + "}" : "[" + members + "]";
}

TEST(JsonInputTest, BuildsWhatTheLibrarysOwnParserDoes) {
  std::mt19937 random(1);
  for (int i = 0; i < 500; ++i) {
    const std::string text = RandomJson(random, 4);
    ASSERT_OK_AND_ASSIGN(const Json json, ParseJsonObject(text, ""));
    ASSERT_EQ(json.dump(), Json::parse(text).dump()) << text;
  }
}

}  // namespace
}  // namespace plimsoll
