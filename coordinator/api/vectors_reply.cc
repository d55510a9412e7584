#include "coordinator/api/vectors_reply.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "coordinator/api/field_checks.h"

namespace plimsoll {
namespace {

class VectorsReply final : public Reply {
 public:
  VectorsReply(std::unique_ptr<Generation> generation, size_t inputs, VectorsFormat format,
               std::function<void()> wake, Claim claim)
      : generation_(std::move(generation)),
        items_(inputs),
        format_(std::move(format)),
        wake_(std::move(wake)),
        claim_(std::move(claim)) {}

  absl::StatusOr<std::optional<ReplyPart>> Next() override {
    constexpr int kItemsInOneTurn = 8;  // It then gives way to other connections.
    for (int written = 0; !generation_->done(); ++written) {
      if (written == kItemsInOneTurn) {
        wake_();
        return std::nullopt;
      }
      ASSIGN_OR_RETURN(const std::optional<Event> event, generation_->Next(absl::ZeroDuration()));
      if (!event) return std::nullopt;
      items_[event->choice] = format_.item(event->choice, event->values);
    }
    return ReplyPart{format_.whole(std::move(items_), generation_->usage()), /*is_last=*/true};
  }

  bool is_stream() const override { return false; }

 private:
  const std::unique_ptr<Generation> generation_;
  std::vector<std::string> items_;
  const VectorsFormat format_;
  const std::function<void()> wake_;
  const Claim claim_;
};

}  // namespace

ReplyOr NewVectorsReply(Engine& engine, EmbedRequest request, VectorsFormat format,
                        CallInput& call) {
  constexpr int64_t kBytesPerItem = 128;
  // Counts that are out of range are about to be refused for that, which is the better message.
  const int size = engine.model_info().embedding_size;
  const int64_t values = request.query ? 1 : std::clamp(request.dimensions.value_or(size), 0, size);
  const int64_t inputs = request.inputs.size() > kMaxEmbedInputs ? 0 : std::ssize(request.inputs);
  Claim claim(call.budget);
  const absl::Status fits =
      claim.Resize(format.other_bytes + inputs * (kBytesPerItem + values * format.bytes_per_value));
  if (!fits.ok()) {
    engine.NoteUnreadable(call.id, fits);
    return fits;
  }
  request.id = call.id;
  request.on_progress = call.wake;
  request.account = call.account;
  ASSIGN_OR_RETURN(std::unique_ptr<Generation> generation, engine.Embed(request));
  return std::make_unique<VectorsReply>(std::move(generation), request.inputs.size(),
                                        std::move(format), call.wake, std::move(claim));
}

absl::Status NameInputs(const absl::Status& status, std::string_view name) {
  constexpr std::string_view kEnginesName = "input";
  const std::string field = FieldOf(status);
  if (!field.starts_with(kEnginesName)) return status;
  return RenameField(status, std::string(name) + field.substr(kEnginesName.size()));
}

}  // namespace plimsoll
