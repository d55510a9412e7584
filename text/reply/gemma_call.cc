#include "text/reply/gemma_call.h"

#include <string>
#include <utility>

#include "text/jinja/json.h"
#include "text/reply/loose_json.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

using jinja::Value;

// Each Read method takes one thing off `rest_`, and gives an undefined value if there is none.
class GemmaCallReader {
 public:
  GemmaCallReader(std::string_view text, const ReplyText& reply, bool is_final)
      : rest_(text), reply_(reply), is_final_(is_final) {}

  std::optional<GemmaCall> ReadCall() {
    const bool has_start = Skip(kGemmaCallStart);
    const std::string_view name = TrimBlanksRight(TakeUntil("{<"));
    if (has_start && rest_.starts_with(kGemmaCallCloser)) return {{name, Value(jinja::Dict())}};
    // Templates show arguments that were given as a string of JSON in doubled braces.
    if (rest_.starts_with("{{")) rest_.remove_prefix(1);
    const Value arguments = ReadValue();
    if (!arguments.is_dict()) return std::nullopt;
    return {{name, arguments}};
  }

  std::string_view rest() const { return rest_; }

 private:
  // Passes over white space, and says whether `mark` comes next.
  bool Sees(std::string_view mark) {
    rest_ = TrimBlanksLeft(rest_);
    return rest_.starts_with(mark);
  }

  bool Skip(std::string_view mark) {
    if (!Sees(mark)) return false;
    rest_.remove_prefix(mark.size());
    return true;
  }

  std::string_view TakeUntil(std::string_view any_of) {
    rest_ = TrimBlanksLeft(rest_);
    const std::string_view taken = rest_.substr(0, rest_.find_first_of(any_of));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool IsToken(size_t offset) const {
    return reply_.IsToken(rest_.data() - reply_.str().data() + offset);
  }

  bool SeesString() { return Sees(kGemmaQuote) || Sees("\"") || Sees("'"); }

  Value ReadValue() {
    if (Skip("{")) return ReadObject();
    if (Skip("[")) return ReadArray();
    return SeesString() ? ReadString() : ReadWord();
  }

  template <typename ReadItem>
  bool ReadItems(std::string_view closer, const ReadItem& read_item) {
    const jinja::Descent descent(depth_, jinja::kMaxDataDepth);
    while (!Skip(closer)) {
      if (!read_item()) return false;
      if (Sees(kGemmaCallCloser) || (rest_.empty() && is_final_)) return true;
      if (!Skip(",") && !Sees(closer)) return false;
    }
    return true;
  }

  Value ReadArray() {
    jinja::List items;
    const bool is_whole = ReadItems("]", [&] { return items.emplace_back(ReadValue()).defined(); });
    return is_whole ? Value(std::move(items)) : Value();
  }

  Value ReadObject() {
    jinja::Dict members;
    const bool is_whole = ReadItems("}", [&] {
      const Value key = ReadKey();
      if (!key.defined() || members.Find(key) != nullptr || !Skip(":")) return false;
      const Value value = ReadValue();
      members.Set(key, value);
      return value.defined();
    });
    return is_whole ? Value(std::move(members)) : Value();
  }

  Value ReadKey() {
    if (SeesString()) return ReadString();
    const std::string_view key = TrimBlanksRight(TakeUntil(":,{}[]<\"\n"));
    return key.empty() ? Value() : Value::Text(key);
  }

  Value ReadString() {
    if (!rest_.starts_with(kGemmaQuote)) return ReadPlainlyQuoted();
    // A string that the token opens may spell the quote out.
    const bool needs_token = IsToken(0);
    rest_.remove_prefix(kGemmaQuote.size());
    size_t end = rest_.find(kGemmaQuote);
    while (end != std::string::npos && needs_token && !IsToken(end)) {
      end = rest_.find(kGemmaQuote, end + 1);
    }
    if (end == std::string::npos) return {};
    Value text = Value::Text(rest_.substr(0, end));
    rest_.remove_prefix(end + kGemmaQuote.size());
    return text;
  }

  // A string as JSON or Python has it, which the model falls back on.
  Value ReadPlainlyQuoted() {
    size_t end = 1;
    while (end < rest_.size() && rest_[end] != rest_[0]) end += rest_[end] == '\\' ? 2 : 1;
    if (end >= rest_.size()) return {};
    const Value list = ParseLooseJson(fmt::format("[{}]", rest_.substr(0, end + 1)));
    rest_.remove_prefix(end + 1);
    return list.has_items() ? list.items().front() : Value();
  }

  // A number or a constant, or else a string of one word that lacks its quotes.
  Value ReadWord() {
    const std::string_view word = TakeUntil(":,{}[]<\"' \t\r\n");
    if (word.empty()) return {};
    if (word == "True" || word == "False") return Value(word == "True");
    if (word == "None") return Value::None();
    return jinja::ParseJson(word).value_or(Value::Text(word));
  }

  std::string_view rest_;
  const ReplyText& reply_;
  const bool is_final_;
  int depth_ = 0;
};

}  // namespace

std::optional<GemmaCall> TakeGemmaCall(std::string_view& text, const ReplyText& reply,
                                       bool is_final) {
  GemmaCallReader reader(text, reply, is_final);
  std::optional<GemmaCall> call = reader.ReadCall();
  if (call) text = reader.rest();
  return call;
}

}  // namespace plimsoll
