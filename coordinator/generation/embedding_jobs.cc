#include "coordinator/generation/embedding_jobs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/bounds.h"
#include "base/status.h"
#include "coordinator/generation/job_owner.h"

namespace plimsoll {
namespace {

// The prompt that Qwen3-Reranker was trained on. Its score is the chance of "yes" against "no".
constexpr std::string_view kRerankOpening =
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    "the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n"
    "<|im_start|>user\n<Instruct>: ";
constexpr std::string_view kRerankClosing =
    "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";
constexpr std::string_view kUsualInstruction =
    "Given a web search query, retrieve relevant passages that answer the query";

absl::StatusOr<ReadoutSpec> RerankReadout(const ModelSpec& model, const TextModel& text) {
  if (text.pooling.ok() && *text.pooling != Pooling::kUnstated) {
    return Unsupported("this model gives embeddings, and is no reranker; serve Qwen3-Reranker");
  }
  ReadoutSpec readout;
  for (const std::string_view answer : {"yes", "no"}) {
    ASSIGN_OR_RETURN(const auto ids, text.tokenizer.Encode(answer, {.add_special = false}));
    if (ids.size() == 1 && ids[0] < model.vocab) readout.logits.push_back(ids[0]);
  }
  if (model.classifier) readout.logits = {0, 1};
  if (readout.logits.size() != 2 || !text.tokenizer.FindAdded("<|im_start|>") ||
      !(model.generates || model.classifier)) {
    return Unsupported(
        "this model cannot rerank: that takes an output head, and tokens for <|im_start|>, yes and "
        "no; serve Qwen3-Reranker");
  }
  return readout;
}

MarkedText RerankPrompt(const EmbedRequest& request, std::string_view document) {
  MarkedText prompt{std::string(kRerankOpening)};
  prompt.Append(request.instruction.empty() ? kUsualInstruction : request.instruction,
                Author::kUser);
  prompt.Append(fmt::format("\n<Query>: {}\n<Document>: {}", *request.query, document),
                Author::kUser);
  prompt.Append(kRerankClosing);
  return prompt;
}

class InputEncoder {
 public:
  InputEncoder(const EmbedRequest& request, const Tokenizer& tokenizer, int vocab, int context,
               const MemoryBudget& budget)
      : request_(request),
        tokenizer_(tokenizer),
        vocab_(vocab),
        context_(context),
        budget_(budget) {}

  absl::StatusOr<std::vector<int32_t>> Encode(size_t index) {
    const std::string field = fmt::format("input[{}]", index);
    const EmbedRequest::Input& input = request_.inputs[index];
    std::vector<int32_t> tokens;
    if (const auto* text = std::get_if<std::string>(&input)) {
      if (text->empty() && !request_.query) return FieldError(field, "is empty");
      ASSIGN_OR_RETURN(tokens, EncodeText(*text, field));
    } else {
      tokens = std::get<std::vector<int32_t>>(input);
    }
    if (tokens.empty()) return FieldError(field, "has no tokens");
    for (const int32_t token : tokens) {
      if (token >= 0 && token < vocab_) continue;
      // LangChain sends the ids of OpenAI's tokenizer unless it is told not to.
      return FieldError(field, fmt::format("{} is not a token; ids are 0 to {}. Send text, or this "
                                           "model's own ids",
                                           token, vocab_ - 1));
    }
    if (std::ssize(tokens) >= context_) return ContextOverflow(field, std::ssize(tokens), context_);
    return tokens;
  }

 private:
  absl::StatusOr<std::vector<int32_t>> EncodeText(const std::string& text,
                                                  const std::string& field) {
    // The query is tokenised once for each document, and so counts each time.
    bytes_ +=
        text.size() + request_.instruction.size() + (request_.query ? request_.query->size() : 0);
    if (bytes_ > kMaxRequestBytes) {
      return absl::OutOfRangeError(fmt::format(
          "the query and the documents come to over {} bytes of prompts; send fewer at once",
          kMaxRequestBytes));
    }
    const MarkedText prompt = request_.query ? RerankPrompt(request_, text) : MarkedText(text);
    RETURN_IF_ERROR(budget_.CheckWork(BytesToTokenize(prompt.size())));
    absl::StatusOr<std::vector<int32_t>> tokens =
        request_.query ? tokenizer_.Encode(prompt) : tokenizer_.Encode(text, {});
    if (!tokens.ok()) return FieldError(field, Message(tokens.status()));
    return tokens;
  }

  const EmbedRequest& request_;
  const Tokenizer& tokenizer_;
  const int vocab_;
  const int context_;
  const MemoryBudget& budget_;
  size_t bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<float>> EmbeddingJobs::ValuesOf(std::vector<float> readout) const {
  if (std::ssize(readout) != readout_size) {
    return Internal("a worker read out {} values, not {}", readout.size(), readout_size);
  }
  if (!std::ranges::all_of(readout, [](float value) { return std::isfinite(value); })) {
    return Internal("the model's hidden states are not finite; try --kv-type bf16");
  }
  if (is_score) return std::vector{1 / (1 + std::exp(readout[1] - readout[0]))};
  // A sum over tokens and their mean differ only in length.
  readout.resize(dimensions);
  const double length =
      std::sqrt(std::inner_product(readout.begin(), readout.end(), readout.begin(), 0.0));
  for (float& value : readout) value = length > 0 ? static_cast<float>(value / length) : 0;
  return readout;
}

absl::StatusOr<EmbeddingJobs> BuildEmbeddingJobs(const EmbedRequest& request,
                                                 const ModelSpec& model, const TextModel& text,
                                                 int context, MemoryBudget& budget) {
  if (request.inputs.empty() || request.inputs.size() > kMaxEmbedInputs) {
    return FieldError("input", fmt::format("has {} items, and must have from 1 to {}",
                                           request.inputs.size(), kMaxEmbedInputs));
  }
  EmbeddingJobs built{.claim = Claim(budget),
                      .is_score = request.query.has_value(),
                      .readout_size = request.query ? 2 : model.hidden,
                      .dimensions = request.dimensions.value_or(model.hidden)};
  if (const auto problem = OutOfBounds(built.dimensions, 1, model.hidden)) {
    return FieldError("dimensions", *problem);
  }
  ReadoutSpec readout;
  if (built.is_score) {
    ASSIGN_OR_RETURN(readout, RerankReadout(model, text));
  } else {
    RETURN_IF_ERROR(text.pooling.status());
  }

  InputEncoder encoder(request, text.tokenizer, model.vocab, context, budget);
  int64_t held_bytes = 0;
  built.jobs.reserve(request.inputs.size());
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    Job& job = built.jobs.emplace_back();
    ASSIGN_OR_RETURN(job.prompt, encoder.Encode(i));
    // The scheduler has a copy of the tokens.
    held_bytes += int64_t{2 * sizeof(Job)} + 8 * std::ssize(job.prompt);
    RETURN_IF_ERROR(built.claim.Resize(held_bytes));
    job.prompt_field = "input";
    job.request_id = request.id;
    job.max_tokens = 1;
    job.is_wide = request.inputs.size() > 1;
    SetOwner(request.account.get(), request.cache_salt, job);
    job.readout = readout;
    if (built.is_score) continue;
    const bool is_mean = *text.pooling == Pooling::kMean;
    job.readout->pool_from = is_mean ? 0 : std::ssize(job.prompt) - 1;
    // Cached pages hold no hidden states, so a mean must compute every token itself.
    if (is_mean) job.caching.root = RootPrefix(NewRequestId("mean"));
  }
  return built;
}

}  // namespace plimsoll
