#include "cli/flags/draft_flags.h"

#include <algorithm>

#include "cli/terminal/progress_bar.h"
#include "planner/core/options.h"
#include "text/text_model.h"

namespace plimsoll {
namespace {

absl::StatusOr<bool> MayUseDrafter(const Flags& flags) {
  ASSIGN_OR_RETURN(const Speculation method, flags.ReadOr("speculate", ParseSpeculation, "auto"));
  return method == Speculation::kAuto || NeedsDrafter(method);
}

// Models of one family may differ in their added tokens, which costs only a guess now and then.
absl::Status CheckSameVocabulary(const Source& source, const std::string& draft) {
  ASSIGN_OR_RETURN(const TextAssets own_assets, ReadResolvedText(source));
  ASSIGN_OR_RETURN(const TextAssets draft_assets, ReadTextAssets(draft));
  ASSIGN_OR_RETURN(const Tokenizer own, LoadTokenizer(own_assets));
  ASSIGN_OR_RETURN(const Tokenizer drafts, LoadTokenizer(draft_assets));
  int different = 0;
  for (int32_t token = 0; token < own.size(); ++token) {
    different += !own.IsAdded(token) && own.Piece(token) != drafts.Piece(token) ? 1 : 0;
  }
  constexpr int kTokensPerDifference = 100;
  if (different <= own.size() / kTokensPerDifference) return absl::OkStatus();
  return InvalidArgument(
      "{} of the model's {} tokens are others in its vocabulary; name a small model of the same "
      "family",
      different, own.size());
}

}  // namespace

absl::Status FetchDraft(const Flags& flags) {
  ASSIGN_OR_RETURN(const bool may_use_drafter, MayUseDrafter(flags));
  if (!may_use_drafter || !flags.Has("draft")) return absl::OkStatus();
  ProgressBar bar;
  return WithContext(FetchModel(*flags.Text("draft"),
                                [&](const DownloadProgress& progress) {
                                  bar.Show("Downloading the drafter", progress.done_bytes,
                                           progress.total_bytes);
                                  return true;
                                }),
                     "--draft");
}

absl::StatusOr<Model> OpenWithDrafter(const Source& source, const Flags& flags) {
  const std::string adapter = flags.Text("lora").value_or("");
  ASSIGN_OR_RETURN(const bool may_use_drafter, MayUseDrafter(flags));
  const std::string draft = may_use_drafter ? flags.Text("draft").value_or("") : "";
  ASSIGN_OR_RETURN(Model model, OpenResolved(source, adapter, draft));
  if (!draft.empty() && !model.spec.drafter->input) {
    RETURN_IF_ERROR(WithContext(CheckSameVocabulary(source, model.draft_source), "--draft"));
  }
  if (!may_use_drafter || model.spec.drafter) return model;
  const std::string beside = PredictionFileBeside(source);
  if (beside.empty()) return model;
  // Nobody asked for that file, so the model runs whatever is wrong with it.
  absl::StatusOr<Model> with_beside = OpenResolved(source, adapter, beside);
  if (with_beside.ok() && with_beside->spec.drafter->input) return with_beside;
  model.spec.drafter_problem =
      fmt::format("{} is not a prediction layer that Plimsoll runs with this model", beside);
  return model;
}

}  // namespace plimsoll
