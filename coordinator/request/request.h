// What a client asks of the engine and what it gets back, free of any protocol.
#ifndef PLIMSOLL_COORDINATOR_REQUEST_REQUEST_H_
#define PLIMSOLL_COORDINATOR_REQUEST_REQUEST_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "text/chat/chat.h"
#include "text/constraint/constraint.h"
#include "text/request_defaults.h"

namespace plimsoll {

class Account;

inline constexpr int kMaxChoices = 128;
inline constexpr int kMaxMessages = 8192;
inline constexpr int kMaxTools = 512;
inline constexpr int kMaxStopStrings = 64;
inline constexpr int kMaxStopStringBytes = 1024;
inline constexpr int kMaxStopTokens = 300;
// The rest of a prediction is not used.
inline constexpr int kMaxPredictionBytes = 256 << 10;
inline constexpr int kMaxPredictionTokens = 1 << 16;
inline constexpr int kMaxEmbedInputs = 2048;
inline constexpr int kMaxJsonValues = 2'000'000;
inline constexpr int kMaxRequestBytes = 16 << 20;  // Enforced by the front ends.

struct Request {
  std::string id;  // What the client and the log both call it; see NewRequestId.
  // Text is taken as written: it gets the model's BOS unless it starts with one, and control tokens
  // in it are parsed.
  std::variant<std::string, std::vector<int32_t>, Conversation> prompt;
  SamplingChoices sampling;  // What is absent comes from TextModel::defaults.
  std::map<int32_t, float> logit_bias;
  std::optional<int> max_tokens;           // See MaxTokensOf.
  std::optional<int> fallback_max_tokens;  // The protocol's own default, which the server's beats.
  int n = 1;
  std::vector<std::string> stop;
  bool ignore_eos = false;
  std::optional<int> top_logprobs;  // Present, even as 0: report log-probabilities.
  bool prompt_logprobs = false;     // Score the prompt too. Only then may max_tokens be 0.
  bool parse_reply = false;         // Take reasoning and tool calls out of a conversation's reply.
  bool has_siblings = false;        // It is one of several prompts that a client sent together.
  bool may_compile = true;          // If not, a grammar that is new gives the error MustCompile().
  // Called from any thread when Generation::Next may have more, even after that has been destroyed.
  std::function<void()> on_progress;
  std::string cache_salt;  // Only requests with the same one share cached prefixes.
  Constraint constraint;
  ToolChoice tool_choice;
  int min_tokens = 0;                   // Before which no token ends a choice.
  std::vector<int32_t> stop_token_ids;  // Each counts as an end token, even with ignore_eos.
  std::optional<int> reasoning_budget;  // In tokens, after which the reasoning is closed.
  // What comes after a prompt of text. The model writes the middle; see EncodeFillIn.
  std::optional<std::string> suffix;
  // Absent: text gets the model's BOS, and a conversation what EncodeChat gives it. If true, a
  // conversation is sure to start with the BOS; if false, text gets nothing added.
  std::optional<bool> add_special_tokens;
  // What the answer is expected to repeat. It changes only how fast that comes.
  std::variant<std::string, std::vector<int32_t>> prediction;
  std::shared_ptr<Account> account;  // Of the client's key. Null: no key, and no limits.
};

// Asks for a vector for each input, or with a query for a score.
struct EmbedRequest {
  using Input = std::variant<std::string, std::vector<int32_t>>;

  std::string id;
  // Text gets the start and end tokens that the model's tokenizer adds. Errors call them "input".
  std::vector<Input> inputs;
  std::optional<int> dimensions;
  // With this the inputs are documents, as text, and each is scored as an answer to it.
  std::optional<std::string> query;
  std::string instruction;  // For that score. If empty, the reranker's usual one.
  std::function<void()> on_progress;
  std::string cache_salt;
  std::shared_ptr<Account> account;
};

// Never reaches a client. The request is made again, on a thread where it keeps fewer others
// waiting.
inline absl::Status MustCompile() { return absl::AbortedError("its grammar must be compiled"); }

// The most tokens that each choice may get. Absent, or more than the context has left, means until
// the context is full.
std::optional<int> MaxTokensOf(const Request& request, const RequestDefaults& defaults);

struct Candidate {
  int32_t id = 0;
  std::string piece;  // Bytes: a token may hold part of a character.
  float logprob = 0;
};

struct Token {
  int32_t id = 0;
  std::string piece;
  std::optional<float> logprob;  // If asked for. A prompt's first token has none.
  std::vector<Candidate> top;
};

enum class FinishReason { kEndToken, kStopString, kLength, kToolCalls };

// What one choice gained. Text is whole UTF-8, so it can lag behind the tokens.
struct Event {
  int choice = 0;
  std::vector<Token> prompt_tokens;  // With prompt_logprobs, in order, before any output.
  std::vector<Token> tokens;         // An end token is among them, and adds no text.
  std::string text;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;    // Whole, with ids.
  std::vector<CallPiece> call_pieces;  // The same calls, as they are written. Use one or the other.
  std::optional<FinishReason> finish;
  std::string stop_string;  // With kStopString.
  // Only for an EmbedRequest, whose inputs are the choices: a vector of length 1, or one score.
  std::vector<float> values;
};

struct Usage {
  int prompt_tokens = 0;
  int cached_tokens = 0;  // Of the prompt, those found in the prefix cache.
  int completion_tokens = 0;
  int accepted_drafts = 0;  // Of those, the ones that had been guessed.
  int rejected_drafts = 0;
};

// `prefix`, a dash and 96 random bits.
std::string NewRequestId(std::string_view prefix);

// An InvalidArgument whose message starts with the field's name, which FieldOf gives back.
absl::Status FieldError(std::string_view field, std::string_view problem);
// Empty when the error is not about one field.
std::string FieldOf(const absl::Status& status);
// The FieldError for a prompt that leaves no room for an answer.
absl::Status ContextOverflow(std::string_view field, int64_t prompt_tokens, int context,
                             bool is_lower_bound = false);
struct Overflow {
  int64_t prompt_tokens;
  int context;
};
// The numbers of such an error.
std::optional<Overflow> OverflowOf(const absl::Status& status);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_REQUEST_REQUEST_H_
