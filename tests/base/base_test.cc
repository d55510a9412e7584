#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <fstream>

#include "base/address.h"
#include "base/bounds.h"
#include "base/cgroup.h"
#include "base/log.h"
#include "base/size.h"
#include "base/wrap.h"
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

TEST(InterfaceTest, LoopbackHasItsFirstAddress) {
  EXPECT_EQ(FirstAddressOf(InterfaceWith("127.0.0.1").value(), /*ipv6=*/false), "127.0.0.1");
  EXPECT_EQ(FirstAddressOf("no such interface", /*ipv6=*/false), std::nullopt);
}

TEST(BoundsTest, BothEndsAreInAndNanIsOut) {
  EXPECT_OK(CheckBounds({{"a rank", 0, 0, 3}, {"a rank", 3, 0, 3}}));
  EXPECT_THAT(CheckBounds({{"a rank", 0, 0, 3}, {"a size", int64_t{4}, 0, 3}}),
              FailsWith(absl::StatusCode::kInternal, "a size that is 4, but must be from 0 to 3"));
  EXPECT_EQ(OutOfBounds(0, 1, kUnbounded), "is 0, but must be at least 1");
  EXPECT_TRUE(OutOfBounds(std::nanf(""), 0.f, 1.f));
}

TEST(WrapTest, LinesAreFilledPastTheIndent) {
  EXPECT_EQ(Wrapped("ab cd e\n", 95), "ab cd\n" + std::string(95, ' ') + "e\\x0a");
}

TEST(CgroupTest, TheTightestQuotaAroundTheProcessCounts) {
  const std::string root = testing::TempDir() + "cgroup_" + std::to_string(getpid());
  const auto write = [&](const std::string& name, const char* text) {
    std::filesystem::create_directories(std::filesystem::path(root + name).parent_path());
    std::ofstream(root + name) << text << "\n";
  };
  write("/proc/self/cgroup", "0::/system.slice/a.service");
  write("/sys/fs/cgroup/system.slice/a.service/cpu.max", "max 100000");
  EXPECT_EQ(CpuQuota(root), std::nullopt);
  write("/sys/fs/cgroup/system.slice/a.service/cpu.max", "400000 100000");
  write("/sys/fs/cgroup/system.slice/cpu.max", "150000 100000");
  EXPECT_EQ(CpuQuota(root), 1.5);

  write("/proc/self/cgroup", "5:cpuset:/b\n4:cpu,cpuacct:/a");
  for (const std::string group : {"/sys/fs/cgroup/cpu/a/", "/sys/fs/cgroup/cpu/b/"}) {
    write(group + "cpu.cfs_quota_us", group.ends_with("a/") ? "200000" : "100000");
    write(group + "cpu.cfs_period_us", "100000");
  }
  EXPECT_EQ(CpuQuota(root), 2);
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace plimsoll
