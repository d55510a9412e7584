#include "coordinator/generation/grammar_cache.h"

#include <algorithm>

#include "absl/hash/hash.h"
#include "base/status.h"

namespace plimsoll {
namespace {

constexpr absl::Duration kLongestCompile = absl::Seconds(1);
constexpr size_t kMostCachedGrammars = 256;

// Parts of the budget's pool.
int64_t CachedGrammarBytes(const MemoryBudget& budget) { return budget.pool_bytes() / 8; }
int64_t SharedRuleBytes(const MemoryBudget& budget) { return budget.pool_bytes() / 32; }
int64_t CompileBytes(const MemoryBudget& budget) { return budget.pool_bytes() / 4; }

}  // namespace

absl::Status ChargedGrammar::Recharge() {
  const std::lock_guard lock(mutex_);
  const int64_t bytes = std::ssize(source_.own) + std::ssize(source_.clients) + grammar_.bytes();
  const bool is_in_use = charged_bytes_.exchange(bytes) > 0;
  return is_in_use ? claim_.ResizeRunning(bytes) : claim_.Resize(bytes);
}

absl::StatusOr<std::shared_ptr<ChargedGrammar>> GrammarCache::Get(GrammarSource source) {
  if (std::shared_ptr<ChargedGrammar> found = Find(source)) return found;
  const std::lock_guard compiling(compiling_);
  if (std::shared_ptr<ChargedGrammar> found = Find(source)) return found;
  const size_t digest =
      absl::Hash<std::pair<std::string_view, std::string_view>>()({source.own, source.clients});
  if (const auto refused = refusals_.find(digest); refused != refusals_.end())
    return refused->second;
  absl::StatusOr<Grammar> compiled = Compile(source);
  if (absl::IsInvalidArgument(compiled.status())) {
    if (refusals_.size() >= kMostCachedGrammars) refusals_.clear();
    refusals_.emplace(digest, compiled.status());
  }
  RETURN_IF_ERROR(compiled.status());
  auto grammar = std::make_shared<ChargedGrammar>(std::move(source), *std::move(compiled), budget_);
  RETURN_IF_ERROR(grammar->Recharge());
  const std::lock_guard lock(mutex_);
  latest_.push_front(grammar);
  Trim(CachedGrammarBytes(budget_));
  return grammar;
}

std::shared_ptr<ChargedGrammar> GrammarCache::Find(const GrammarSource& source) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(latest_, [&](const auto& entry) {
    return entry->source().own == source.own && entry->source().clients == source.clients;
  });
  if (found == latest_.end()) return nullptr;
  std::shared_ptr<ChargedGrammar> grammar = *found;
  latest_.splice(latest_.begin(), latest_, found);
  Trim(CachedGrammarBytes(budget_));  // They have grown since they were put in.
  return grammar;
}

absl::StatusOr<Grammar> GrammarCache::Compile(const GrammarSource& source) {
  if (!compiler_) {
    const int64_t shared_bytes = SharedRuleBytes(budget_);
    RETURN_IF_ERROR(
        compiler_claim_.Resize(GrammarCompiler::BytesFor(text_.tokenizer) + shared_bytes));
    compiler_.emplace(text_, vocab_, shared_bytes);
  }
  Claim work(budget_);  // Held only for a moment, so it need not leave as much free.
  RETURN_IF_ERROR(work.ResizeRunning(CompileBytes(budget_)));
  RETURN_IF_ERROR(compiler_->Try(source, kLongestCompile, CompileBytes(budget_)));
  return compiler_->Compile(source);
}

void GrammarCache::Trim(int64_t bytes) {
  auto end = latest_.begin();
  for (size_t kept = 0; end != latest_.end() && kept < kMostCachedGrammars; ++kept, ++end) {
    bytes -= (*end)->charged_bytes();
    if (bytes < 0) break;
  }
  latest_.erase(end, latest_.end());
}

}  // namespace plimsoll
