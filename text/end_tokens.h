// Files often name only the token that ends a document. Those that end a turn, or the middle of a
// fill-in, are known by their spelling; these are the ones that llama.cpp ends at.
#ifndef PLIMSOLL_TEXT_END_TOKENS_H_
#define PLIMSOLL_TEXT_END_TOKENS_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "text/text_settings.h"
#include "text/tokenizer/tokenizer.h"

namespace plimsoll {

// Whether a token that is spelled so ends generation, however its file flags it.
bool IsEndSpelling(std::string_view spelling);

// Sorted. The tokenizer must have every token with an end spelling as a control token.
std::vector<int32_t> FindEndTokens(const TextSettings& settings, const Tokenizer& tokenizer);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_END_TOKENS_H_
