#include "worker/compute/stream_operators.h"

#include "kernels/stream_operations.h"
#include "worker/compute/projections.h"

namespace plimsoll {
namespace {

// On the streams and the residual buffer.
StreamsArgs StreamsStep(StreamsArgs::Step step, const ShardContext& context, Range tokens) {
  const int streams = context.model.streams(), hidden = context.model.hidden;
  const int64_t first = int64_t{tokens.begin} * hidden;
  return {step,
          tokens.size(),
          streams,
          hidden,
          context.arena.At<float>(context.layout.streams) + first * streams,
          context.arena.At<float>(context.layout.residual) + first};
}

float* InjectionsOf(const ShardContext& context, Range tokens) {
  return context.arena.At<float>(context.layout.injections) +
         int64_t{tokens.begin} * context.model.streams();
}

}  // namespace

void SpreadToStreams(const ShardContext& context, Range tokens) {
  context.backend.Streams(StreamsStep(StreamsArgs::kSpread, context, tokens));
}

void MixStreams(const ShardContext& context, const StreamMixer& mixer, Range tokens) {
  using enum StreamMixer::Buffer;
  const BlockLayout no_state;
  BlockCall call{.context = context, .layout = no_state, .batch = {.num_tokens = tokens.size()}};
  StreamsArgs args = StreamsStep(StreamsArgs::kNormalize, context, tokens);
  args.other = args.wide;
  call.x = args.wide = call.Buffer(kNormed);
  args.norm = {context.arena.FloatsOf(mixer.norm), context.model.norm_epsilon};
  context.backend.Streams(args);

  float* low = call.Buffer(kLow);
  if (mixer.inject) {
    ProjectIn({{mixer.down, low}, {*mixer.inject, InjectionsOf(context, tokens)}}, call);
  } else {
    ProjectIn({{mixer.down, low}}, call);
  }
  const int rank = mixer.down.weight.rows;
  context.backend.Gate({.num_tokens = tokens.size(),
                        .width = rank,
                        .x = low,
                        .x_stride = rank,
                        .gate = low,
                        .gate_stride = rank,
                        .function = GateFunction::kSigmoid,
                        .out = low,
                        .out_stride = rank});
  args.other = call.out = call.Buffer(kGates);
  ProjectOut(mixer.up, low, call);
  args.step = StreamsArgs::kMix;
  context.backend.Streams(args);
}

void InjectIntoStreams(const ShardContext& context, float* result, Range tokens) {
  StreamsArgs args = StreamsStep(StreamsArgs::kInject, context, tokens);
  args.narrow = result;
  args.other = InjectionsOf(context, tokens);
  context.backend.Streams(args);
}

void RunNgrams(const NgramSpec& op, const BlockCall& call) {
  using enum NgramSpec::Buffer;
  const ShardContext& context = call.context;
  const Arena& arena = context.arena;
  const int64_t first = call.first_token;
  BlockCall from_table = call;
  from_table.x = arena.At<float>(context.layout.ngram_rows) + first * op.table.width();
  ProjectIn({{op.key, call.Buffer(kKeys)}, {op.value, call.Buffer(kValues)}}, from_table);
  context.backend.Ngram({.batch = call.batch,
                         .streams = context.model.streams(),
                         .hidden = context.model.hidden,
                         .x = arena.At<float>(context.layout.streams) + first * op.key.weight.rows,
                         .keys = call.Buffer(kKeys),
                         .values = call.Buffer(kValues),
                         .key_gain = arena.FloatsOf(op.key_norm),
                         .query_gain = arena.FloatsOf(op.query_norm),
                         .filter_gain = arena.FloatsOf(op.filter_norm),
                         .epsilon = context.model.norm_epsilon,
                         .filters = arena.FloatsOf(op.filter),
                         .taps = op.taps,
                         .dilation = op.table.order,
                         .states = arena.At<float>(call.layout.state)});
}

}  // namespace plimsoll
