#include "worker/compute/handover.h"

#include <utility>
#include <vector>

#include "base/status.h"
#include "shard/overlap.h"

namespace plimsoll {
namespace {

constexpr int kEdgeLane = 0;

// The earlier stage is rank 0 of an edge.
int PeerOnEdge(Transfer::Direction direction) { return direction == Transfer::kSend ? 1 : 0; }

absl::Status MoveFloats(Communicator& edge, Transfer::Direction direction,
                        Handover::Streams streams) {
  std::vector<Transfer> transfers;
  for (const std::span<float> stream : streams) {
    transfers.push_back({direction, PeerOnEdge(direction), stream.data(),
                         static_cast<int64_t>(stream.size_bytes())});
  }
  return edge.Exchange(transfers);
}

}  // namespace

Handover::Handover(const ShardContext& context, Links& links)
    : context_(context),
      links_(links),
      least_chunk_tokens_(
          OverlapSizesOf(context.model, context.limits.step_tokens).least_chunk_tokens) {}

absl::Status Handover::Receive(Streams streams, int tokens,
                               const NextStepTokens& next_step_tokens) {
  Communicator* edge = links_.previous.get();
  if (edge == nullptr) return absl::OkStatus();
  if (!links_.previous_is_on_device) return MoveFloats(*edge, Transfer::kReceive, streams);

  const int expected = std::exchange(expected_tokens_, 0);
  edge->Rejoin(kEdgeLane);
  if (expected == 0) {
    RETURN_IF_ERROR(MoveNarrow(Transfer::kReceive, tokens));
  } else if (expected != tokens) {
    return Internal("a step of {} tokens came where one of {} was queued", tokens, expected);
  }
  const uint16_t* narrow = context_.arena.At<uint16_t>(context_.layout.from_previous);
  for (const std::span<float> stream : streams) {
    const auto width = static_cast<int>(stream.size() / tokens);
    context_.backend.Convert(ConvertArgs::Widen(tokens, width, narrow, stream.data()));
    narrow += stream.size();
  }
  if (tokens < least_chunk_tokens_) return absl::OkStatus();

  // The card has nothing to do until this chunk is here, and by then the next step has been sent.
  RETURN_IF_ERROR(context_.backend.Synchronize());
  const int next = next_step_tokens();
  if (next < least_chunk_tokens_ || next > context_.limits.step_tokens) return absl::OkStatus();
  expected_tokens_ = next;
  return edge->Aside(kEdgeLane, [&] { return MoveNarrow(Transfer::kReceive, next); });
}

absl::Status Handover::Send(Streams streams, int tokens) {
  Communicator* edge = links_.next.get();
  if (edge == nullptr) return absl::OkStatus();
  if (!links_.next_is_on_device) return MoveFloats(*edge, Transfer::kSend, streams);

  edge->Rejoin(kEdgeLane);  // The last chunk must have left the buffer.
  auto* narrow = context_.arena.At<uint16_t>(context_.layout.to_next);
  for (const std::span<float> stream : streams) {
    const auto width = static_cast<int>(stream.size() / tokens);
    context_.backend.Convert(ConvertArgs::Narrow(tokens, width, stream.data(), narrow));
    narrow += stream.size();
  }
  const auto send = [&] { return MoveNarrow(Transfer::kSend, tokens); };
  return tokens < least_chunk_tokens_ ? send() : edge->Aside(kEdgeLane, send);
}

absl::Status Handover::MoveNarrow(Transfer::Direction direction, int tokens) const {
  const bool sends = direction == Transfer::kSend;
  const Region& buffer = sends ? context_.layout.to_next : context_.layout.from_previous;
  const Transfer transfer{direction, PeerOnEdge(direction), context_.arena.At<uint16_t>(buffer),
                          int64_t{sizeof(uint16_t)} * tokens * context_.model.stream_width()};
  return (sends ? links_.next : links_.previous)->Exchange({&transfer, 1});
}

}  // namespace plimsoll
