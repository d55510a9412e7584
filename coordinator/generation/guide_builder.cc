#include "coordinator/generation/guide_builder.h"

#include <ctime>
#include <memory>

#include "base/status.h"
#include "coordinator/generation/reply_writer.h"
#include "text/constraint/reply_grammar.h"
#include "text/constraint/reply_guide.h"

namespace plimsoll {
namespace {

absl::Duration ThreadTime() {
  timespec used{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return absl::DurationFromTimespec(used);
}

// A ReplyGuide that keeps within the memory budget, and within a share of the processor.
class ChargedGuide final : public TokenGuide {
 public:
  ChargedGuide(ReplyGuide guide, std::shared_ptr<ChargedGrammar> grammar, int vocab, int choices,
               MemoryBudget& budget)
      : guide_(std::move(guide)),
        grammar_(std::move(grammar)),
        vocab_(vocab),
        time_per_token_(kTimePerToken / choices),
        claim_(budget) {}

  absl::Status Charge() {
    // The mask that waits, its copy on the way to the worker, and the matcher's two.
    const int64_t mask_bytes = int64_t{4} * MaskWords(vocab_) * (grammar_ ? 4 : 2);
    const int64_t matched_bytes = guide_.matched_bytes();
    const int64_t bytes =
        kKiB + mask_bytes + RoundUp(kBytesPerMatchedByte * matched_bytes, 16 * kKiB);
    return matched_bytes > 0 ? claim_.ResizeRunning(bytes) : claim_.Resize(bytes);
  }

  absl::StatusOr<NextMask> Advance(std::span<const int32_t> sampled,
                                   std::span<const int32_t> draft) override {
    const absl::Duration start = ThreadTime();
    for (const int32_t token : sampled) RETURN_IF_ERROR(Explained(guide_.Accept(token)));
    if (guide_.is_free()) return NextMask{.is_free = true};
    absl::StatusOr<std::vector<uint32_t>> mask = guide_.Mask();
    RETURN_IF_ERROR(Explained(mask.status()));
    const absl::Duration taken = ThreadTime() - start;
    const absl::Duration earned = time_per_token_ * std::max<int64_t>(1, std::ssize(sampled));
    time_left_ = std::min(time_left_ + earned, kMostTimeAhead) - taken;
    if (time_left_ < absl::ZeroDuration()) {
      return InvalidArgument(
          "the constraint takes too long to follow, at {} ms for the last token; make it less "
          "ambiguous",
          absl::ToInt64Milliseconds(taken));
    }
    RETURN_IF_ERROR(Charge());
    // The masks for guesses do not count against the request. Slow ones only pause the guessing.
    auto after_draft = guide_.MasksAfter(draft, *mask);
    RETURN_IF_ERROR(Explained(after_draft.status()));
    const absl::Duration taken_in_all = ThreadTime() - start;
    // A grammar grows when a state is first reached, which takes time if it adds much.
    if (grammar_ && (taken_in_all > absl::Milliseconds(1) || ++masks_ % 64 == 0)) {
      RETURN_IF_ERROR(grammar_->Recharge());
    }
    overdrawn_ = std::max(overdrawn_ + taken_in_all - earned, absl::ZeroDuration());
    return NextMask{.words = *std::move(mask),
                    .after_draft = *std::move(after_draft),
                    .is_slow = overdrawn_ > absl::ZeroDuration()};
  }

 private:
  static constexpr int64_t kBytesPerMatchedByte = 256;
  // For all of a request's choices. A step waits for its masks, so others in the batch wait too.
  static constexpr absl::Duration kTimePerToken = absl::Milliseconds(10);
  static constexpr absl::Duration kMostTimeAhead = absl::Seconds(10);

  static absl::Status Explained(const absl::Status& status) {
    return status.ok() ? status : InvalidArgument("the constraint {}", Message(status));
  }

  ReplyGuide guide_;
  const std::shared_ptr<ChargedGrammar> grammar_;  // Null without one.
  const int vocab_;
  const absl::Duration time_per_token_;
  Claim claim_;
  absl::Duration time_left_ = kMostTimeAhead;
  absl::Duration overdrawn_;  // By all masks. There are no guesses until it is earned back.
  int masks_ = 0;
};

// The field to blame for what is wrong with a reply's grammar as a whole.
const char* FieldOfGrammar(const Request& request) {
  return request.constraint.kind != Constraint::kNone && !request.tool_choice.is_required
             ? "constraint"
             : "tools";
}

absl::StatusOr<std::shared_ptr<ChargedGrammar>> GrammarFor(const Request& request,
                                                           const ReplyRequirements& requirements,
                                                           GrammarCache& grammars) {
  absl::StatusOr<GrammarSource> source = WriteReplyGrammar(requirements);
  if (!source.ok()) {
    const std::string message = Message(source.status());
    const size_t colon = message.find(": ");
    return FieldError(message.substr(0, colon), message.substr(colon + 2));
  }
  if (!request.may_compile) {
    if (std::shared_ptr<ChargedGrammar> found = grammars.Find(*source)) return found;
    return MustCompile();
  }
  absl::StatusOr<std::shared_ptr<ChargedGrammar>> grammar = grammars.Get(*std::move(source));
  if (!absl::IsInvalidArgument(grammar.status())) return grammar;
  return FieldError(FieldOfGrammar(request), Message(grammar.status()));
}

// So that the parser finds in a reply just what the grammar has put there.
void FitFormatToGrammar(const ReasoningRules& reasoning, ReplyFormat& format) {
  auto* tagged = std::get_if<TaggedFormat>(&format);
  if (tagged == nullptr) return;
  tagged->calls_are_constrained = true;
  if (!reasoning.open) tagged->reasoning = reasoning.pairs;
}

// An effort of none is for the template to grant. If it has no way to, the reasoning is closed.
std::optional<int> ReasoningBudgetOf(const Request& request, const TextModel& text) {
  const auto* conversation = std::get_if<Conversation>(&request.prompt);
  const bool must_close = conversation != nullptr && conversation->reasoning_effort == "none" &&
                          !conversation->think && text.template_reasons &&
                          text.chat_template->thinking_switch().empty() &&
                          text.chat_template->reasoning_efforts().empty();
  return must_close ? 0 : request.reasoning_budget;
}

}  // namespace

absl::Status AddGuides(const Request& request, const TextModel& text, int vocab,
                       GrammarCache& grammars, MemoryBudget& budget, PreparedJob& prepared) {
  static const std::vector<std::string> kNoTools;
  Job& job = prepared.job;
  const auto* conversation = std::get_if<Conversation>(&request.prompt);
  const std::vector<std::string>& tools = conversation ? conversation->tools_json : kNoTools;
  GuideRules rules{.tokenizer = text.tokenizer,
                   .vocab = vocab,
                   .reasoning = ReasoningRules::For(prepared.reply_format, text, job.prompt),
                   .end_tokens = job.end_tokens,
                   .min_tokens = request.min_tokens,
                   .reasoning_budget = ReasoningBudgetOf(request, text),
                   .has_tools = !tools.empty()};
  ReplyRequirements requirements{
      request.constraint, request.tool_choice, tools, prepared.reply_format,
      rules.reasoning,    text.tokenizer,      vocab};
  std::shared_ptr<ChargedGrammar> grammar;
  if (requirements.needs_grammar()) {
    if (request.ignore_eos)
      return FieldError("ignore_eos", "cannot go with a constraint, which ends the reply");
    if (conversation != nullptr && conversation->continue_final_message) {
      return FieldError("messages",
                        "end in an assistant's message to be continued, which cannot go with a "
                        "constraint, a strict tool or a required call; leave one out");
    }
    requirements.drops_first_space = DropsFirstSpace(request, text.tokenizer);
    ASSIGN_OR_RETURN(grammar, GrammarFor(request, requirements, grammars));
    rules.grammar = grammar->grammar();
    FitFormatToGrammar(rules.reasoning, prepared.reply_format);
  }
  if (const auto* harmony = std::get_if<HarmonyFormat>(&prepared.reply_format);
      harmony != nullptr && !harmony->open_header.empty()) {
    ASSIGN_OR_RETURN(rules.begun,
                     text.tokenizer.Encode(harmony->open_header, {.add_special = false}));
  }

  const auto shared_rules = std::make_shared<const GuideRules>(std::move(rules));
  for (int choice = 0; choice < job.choices; ++choice) {
    absl::StatusOr<ReplyGuide> started = ReplyGuide::Start(shared_rules);
    if (!started.ok()) return FieldError(FieldOfGrammar(request), Message(started.status()));
    if (started->is_free()) break;
    auto guide =
        std::make_shared<ChargedGuide>(*std::move(started), grammar, vocab, job.choices, budget);
    RETURN_IF_ERROR(guide->Charge());
    job.guides.push_back(std::move(guide));
  }
  return absl::OkStatus();
}

}  // namespace plimsoll
