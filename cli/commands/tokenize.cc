#include "absl/strings/str_join.h"
#include "base/arithmetic.h"
#include "cli/flags/command.h"
#include "cli/flags/shared_flags.h"
#include "cli/terminal/files.h"
#include "model/model.h"
#include "text/text_model.h"

namespace plimsoll {
namespace {

constexpr int64_t kMaxInputBytes = 256 * kMiB;

absl::Status Tokenize(const Flags& flags) {
  ASSIGN_OR_RETURN(const std::string source, ReadModelArgument(flags));
  ASSIGN_OR_RETURN(const bool no_special, flags.Switch("no-special"));
  ASSIGN_OR_RETURN(const TextAssets assets, ReadTextAssets(source));
  ASSIGN_OR_RETURN(const Tokenizer tokenizer, LoadTokenizer(assets));
  ASSIGN_OR_RETURN(const std::string text, ReadStandardInput(kMaxInputBytes));
  ASSIGN_OR_RETURN(
      const std::vector<int32_t> ids,
      tokenizer.Encode(text, {.add_special = !no_special, .parse_special = !no_special}));
  return Print(fmt::format("[{}]\n", absl::StrJoin(ids, ", ")));
}

}  // namespace

Command TokenizeCommand() {
  return {.name = "tokenize",
          .summary = "Turn the standard input into a JSON array of token ids",
          .flags = {ModelArgument(),
                    {"no-special", "", "Add no special tokens, and parse none", FlagSpec::kSwitch}},
          .run = Tokenize};
}

}  // namespace plimsoll
