#include "coordinator/request/memory_budget.h"

#include <algorithm>
#include <utility>

#include "base/size.h"
#include "base/status.h"
#include "coordinator/request/request.h"

namespace plimsoll {
namespace {

absl::Status NeedsTooMuch(int64_t bytes, int64_t limit_bytes) {
  return absl::OutOfRangeError(
      fmt::format("the request needs {} of the coordinator's memory, and one request may have {}; "
                  "send less or ask for less, or serve with a larger --request-memory",
                  FormatSize(bytes), FormatSize(limit_bytes)));
}

}  // namespace

absl::Status MemoryBudget::CheckWork(int64_t bytes) const {
  return bytes <= total_bytes_ / 2 ? absl::OkStatus() : NeedsTooMuch(bytes, total_bytes_ / 2);
}

Claim::Claim(Claim&& other) noexcept
    : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}

absl::Status Claim::Resize(int64_t bytes) { return Resize(bytes, budget_.pool_bytes() / 4); }

absl::Status Claim::ResizeRunning(int64_t bytes) {
  return Resize(bytes, budget_.pool_bytes() / 16);
}

absl::Status Claim::Resize(int64_t bytes, int64_t most_left_free) {
  const int64_t growth = bytes - bytes_;
  if (growth == 0) return absl::OkStatus();
  const int64_t pool = budget_.pool_bytes();
  if (bytes > pool / 4 * 3) return NeedsTooMuch(bytes, pool / 4 * 3);
  const int64_t ceiling = pool - std::min(16 * bytes, most_left_free);
  int64_t claimed = budget_.claimed_bytes_;
  do {
    if (growth > 0 && claimed + growth > ceiling) {
      return ResourceExhausted(
          "requests hold {} of the coordinator's memory, which leaves no room for the {} that this "
          "one needs; try again soon, or serve with a larger --request-memory",
          FormatSize(claimed), FormatSize(bytes));
    }
  } while (!budget_.claimed_bytes_.compare_exchange_weak(claimed, claimed + growth));
  bytes_ = bytes;
  return absl::OkStatus();
}

int64_t BytesToParseJson(std::string_view json) {
  constexpr int64_t kBytesPerValue = 100;
  // Every value but the first follows one of these. Those inside strings only raise the estimate.
  const int64_t values =
      std::ranges::count_if(json, [](char c) { return c == ',' || c == '[' || c == '{'; });
  // A string is in the parser's buffer, in the document and in the request that is read from it.
  return 3 * std::ssize(json) + kBytesPerValue * std::min<int64_t>(values, kMaxJsonValues);
}

// Merging keeps a list and a heap with an entry for each byte of a word, and a text can be one
// word.
int64_t BytesToTokenize(size_t text_bytes) { return 48 * static_cast<int64_t>(text_bytes); }

}  // namespace plimsoll
