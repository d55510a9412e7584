#include "tests/simulated/card_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "base/arithmetic.h"
#include "tests/simulated/machine.h"

namespace plimsoll::simulated {
namespace {

constexpr int64_t kPageBytes = 4096;
constexpr int64_t kLargestPoisoned = 16 * kMiB;
constexpr int64_t kGranuleBytes = 2 * kMiB;  // In which the driver hands memory out.
constexpr int64_t kAlignment = 256;

struct Allocation {
  std::byte* mapping;
  int64_t mapped_bytes;
  int64_t bytes;
  std::unique_ptr<Charge> charge;
};

// By first byte.
std::map<const std::byte*, Allocation>& Allocations() {
  static auto* const allocations = new std::map<const std::byte*, Allocation>;
  return *allocations;
}

}  // namespace

void* AllocateOnCard(int card, int64_t bytes) {
  auto charge = std::make_unique<Charge>(card, RoundUp(bytes, kGranuleBytes));
  if (!*charge) return nullptr;
  const int64_t usable = RoundUp(bytes, kPageBytes), mapped = usable + 2 * kPageBytes;
  auto* mapping = static_cast<std::byte*>(
      mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (mapping == MAP_FAILED) return nullptr;
  mprotect(mapping + kPageBytes, usable, PROT_READ | PROT_WRITE);
  // A huge page would make its neighbours count as touched, and take the host's memory for them.
  madvise(mapping, mapped, MADV_NOHUGEPAGE);
  std::byte* first = mapping + kPageBytes + usable - RoundUp(bytes, kAlignment);
  if (bytes <= kLargestPoisoned) std::memset(first, 0xff, bytes);
  Allocations()[first] = {mapping, mapped, bytes, std::move(charge)};
  return first;
}

bool FreeOnCard(void* memory) {
  const auto node = Allocations().extract(static_cast<const std::byte*>(memory));
  return node && munmap(node.mapped().mapping, node.mapped().mapped_bytes) == 0;
}

bool IsOnCard(const void* first, int64_t bytes) {
  const auto* begin = static_cast<const std::byte*>(first);
  auto after = Allocations().upper_bound(begin);
  if (after == Allocations().begin()) return false;
  --after;
  return begin + bytes <= after->first + after->second.bytes;
}

void FillWithZeros(void* first, int64_t bytes) {
  auto* begin = static_cast<std::byte*>(first);
  const auto address = reinterpret_cast<int64_t>(first);
  const int64_t head = std::min(bytes, RoundUp(address, kPageBytes) - address);
  const int64_t whole_pages = (bytes - head) / kPageBytes * kPageBytes;
  std::memset(begin, 0, head);
  madvise(begin + head, whole_pages, MADV_DONTNEED);
  std::memset(begin + head + whole_pages, 0, bytes - head - whole_pages);
}

bool IsUntouched(const void* first, int64_t bytes) {
  // It has a word for each page, whose two highest bits say that the page is in RAM or in swap.
  static const int page_map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  const auto address = reinterpret_cast<int64_t>(first);
  std::vector<uint64_t> pages(CeilDiv(address + bytes, kPageBytes) - address / kPageBytes);
  const auto wanted = static_cast<ssize_t>(8 * pages.size());
  return pread(page_map, pages.data(), wanted, address / kPageBytes * 8) == wanted &&
         std::ranges::none_of(pages, [](uint64_t page) { return page >> 62 != 0; });
}

}  // namespace plimsoll::simulated
