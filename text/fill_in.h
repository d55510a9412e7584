#ifndef PLIMSOLL_TEXT_FILL_IN_H_
#define PLIMSOLL_TEXT_FILL_IN_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "text/tokenizer/tokenizer.h"

namespace plimsoll {

// The prompt that has a code model write what goes between `prefix` and `suffix`, without a BOS.
// Nothing in either becomes a control token. Unimplemented if the vocabulary has no tokens for it.
absl::StatusOr<std::vector<int32_t>> EncodeFillIn(const Tokenizer& tokenizer,
                                                  std::string_view prefix, std::string_view suffix);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_FILL_IN_H_
