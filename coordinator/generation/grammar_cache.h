#ifndef PLIMSOLL_COORDINATOR_GENERATION_GRAMMAR_CACHE_H_
#define PLIMSOLL_COORDINATOR_GENERATION_GRAMMAR_CACHE_H_

#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "absl/status/statusor.h"
#include "coordinator/request/memory_budget.h"
#include "text/constraint/grammar.h"

namespace plimsoll {

// A compiled grammar, and its part of the memory budget. Safe to use from any thread.
class ChargedGrammar {
 public:
  ChargedGrammar(GrammarSource source, Grammar grammar, MemoryBudget& budget)
      : source_(std::move(source)), grammar_(std::move(grammar)), claim_(budget) {}

  const GrammarSource& source() const { return source_; }
  const Grammar& grammar() const { return grammar_; }
  // Claims what it has grown to.
  absl::Status Recharge();
  int64_t charged_bytes() const { return charged_bytes_; }

 private:
  const GrammarSource source_;
  const Grammar grammar_;
  std::mutex mutex_;
  Claim claim_;
  std::atomic<int64_t> charged_bytes_ = 0;
};

// Compiles one model's grammars, and keeps the latest. All that it holds is claimed from the
// budget, and it holds nothing until a first request is constrained. Safe to use from any thread.
class GrammarCache {
 public:
  // The arguments must outlive it, and the budget every grammar.
  GrammarCache(const TextModel& text, int vocab, MemoryBudget& budget)
      : text_(text), vocab_(vocab), budget_(budget), compiler_claim_(budget) {}

  // An InvalidArgument is the rest of a sentence about the grammar. Other errors are the budget's.
  absl::StatusOr<std::shared_ptr<ChargedGrammar>> Get(GrammarSource source);
  // Null unless it is compiled already. It never waits for a compilation.
  std::shared_ptr<ChargedGrammar> Find(const GrammarSource& source);

 private:
  absl::StatusOr<Grammar> Compile(const GrammarSource& source);
  // Forgets the grammars that were used longest ago, until the rest take no more than `bytes`.
  void Trim(int64_t bytes);

  const TextModel& text_;
  const int vocab_;
  MemoryBudget& budget_;

  std::mutex compiling_;  // One at a time, which bounds the memory for that.
  Claim compiler_claim_;
  std::optional<GrammarCompiler> compiler_;
  // By a digest of the source, so that a client that tries again costs no more time.
  std::map<size_t, absl::Status> refusals_;

  std::mutex mutex_;                                   // Taken after compiling_.
  std::list<std::shared_ptr<ChargedGrammar>> latest_;  // First the last to be used.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_GENERATION_GRAMMAR_CACHE_H_
