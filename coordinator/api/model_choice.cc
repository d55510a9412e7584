#include "coordinator/api/model_choice.h"

#include <utility>

#include "base/status.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

// Stops at the value of the outermost object's "model".
class ModelNameFinder {
 public:
  using Document = nlohmann::json;

  bool null() { return !is_next_; }
  bool boolean(bool /*value*/) { return !is_next_; }
  bool number_integer(Document::number_integer_t /*value*/) { return !is_next_; }
  bool number_unsigned(Document::number_unsigned_t /*value*/) { return !is_next_; }
  bool number_float(double /*value*/, const std::string& /*text*/) { return !is_next_; }
  bool binary(Document::binary_t& /*value*/) { return !is_next_; }
  bool string(std::string& value) {
    if (is_next_) name_ = std::move(value);
    return !is_next_;
  }
  bool start_object(size_t /*size*/) { return Nest(1); }
  bool end_object() { return Nest(-1); }
  bool start_array(size_t /*size*/) { return Nest(1); }
  bool end_array() { return Nest(-1); }
  bool key(std::string& key) {
    is_next_ = depth_ == 1 && key == "model";
    return true;
  }
  static bool parse_error(size_t /*position*/, const std::string& /*token*/,
                          const Document::exception& /*error*/) {
    return false;
  }

  std::string TakeName() { return std::move(name_); }

 private:
  bool Nest(int change) {
    depth_ += change;
    return !is_next_;
  }

  int depth_ = 0;
  bool is_next_ = false;
  std::string name_;
};

// The model may be unloaded while the reply is still being read.
class ReplyWithEngine final : public Reply {
 public:
  ReplyWithEngine(std::shared_ptr<Engine> engine, std::unique_ptr<Reply> reply)
      : engine_(std::move(engine)), reply_(std::move(reply)) {}

  absl::StatusOr<std::optional<ReplyPart>> Next() override { return reply_->Next(); }
  bool is_stream() const override { return reply_->is_stream(); }
  int64_t backlog_bytes() const override { return reply_->backlog_bytes(); }

 private:
  const std::shared_ptr<Engine> engine_;
  const std::unique_ptr<Reply> reply_;  // Last, so that it goes first.
};

absl::StatusOr<std::shared_ptr<Engine>> EngineOfCall(EngineDirectory& engines,
                                                     const CallInput& call,
                                                     ModelNameReader read_name) {
  if (!engines.has_several()) return engines.Find("");
  ASSIGN_OR_RETURN(const std::string name, read_name(call));
  return engines.Find(name);
}

}  // namespace

absl::StatusOr<std::string> ModelNameInJson(const CallInput& call) {
  RETURN_IF_ERROR(call.budget.CheckWork(BytesToParseJson(call.body)));
  ModelNameFinder finder;
  nlohmann::json::sax_parse(call.body, &finder);
  return finder.TakeName();
}

Endpoint EngineEndpoint(EngineDirectory& engines, std::string_view id_prefix, EngineAnswer answer,
                        ModelNameReader read_name) {
  const bool is_request = !id_prefix.empty();
  Endpoint endpoint{.id_prefix = id_prefix};
  endpoint.respond = [&engines, is_request, answer = std::move(answer),
                      read_name](CallInput call) -> ReplyOr {
    const absl::StatusOr<std::shared_ptr<Engine>> engine = EngineOfCall(engines, call, read_name);
    if (!engine.ok()) {
      if (is_request) engines.NoteUnreadable(call.id, engine.status());
      return engine.status();
    }
    ASSIGN_OR_RETURN(std::unique_ptr<Reply> reply, answer(**engine, call));
    return std::make_unique<ReplyWithEngine>(*engine, std::move(reply));
  };
  if (is_request)
    endpoint.note_unread = std::bind_front(&EngineDirectory::NoteUnreadable, &engines);
  return endpoint;
}

}  // namespace plimsoll
