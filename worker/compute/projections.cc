#include "worker/compute/projections.h"

namespace plimsoll {
namespace {

float* LowRankBuffer(const BlockCall& call) {
  return call.context.arena.At<float>(call.context.layout.low_rank);
}

// The second of an adapter's two products.
void AddLowRank(const LowRank& adapter, float* out, const BlockCall& call) {
  call.context.backend.Project({LowRankBuffer(call), call.batch.num_tokens,
                                call.context.arena.MatrixOf(adapter.b), /*accumulate=*/true, out});
}

}  // namespace

void ProjectIn(std::initializer_list<BlockProduct> outputs, const BlockCall& call) {
  const Arena& arena = call.context.arena;
  Backend& backend = call.context.backend;
  ProjectNormedArgs args{call.x, call.batch.num_tokens, call.norm};
  for (const BlockProduct& output : outputs) {
    args.matrices[args.count] = arena.MatrixOf(output.weight);
    if (output.bias != nullptr) args.matrices[args.count].bias = arena.FloatsOf(*output.bias);
    args.outs[args.count++] = output.out;
  }
  backend.ProjectNormed(args);
  for (const BlockProduct& output : outputs) {
    const LowRank* adapter = output.weight.adapter.get();
    if (adapter == nullptr) continue;
    backend.ProjectNormed({call.x,
                           args.num_tokens,
                           call.norm,
                           1,
                           {arena.MatrixOf(adapter->a)},
                           {LowRankBuffer(call)}});
    AddLowRank(*adapter, output.out, call);
  }
}

void ProjectOut(const Projection& projection, const float* x, const BlockCall& call) {
  const Arena& arena = call.context.arena;
  Backend& backend = call.context.backend;
  const int tokens = call.batch.num_tokens;
  backend.Project({x, tokens, arena.MatrixOf(projection), call.accumulate, call.out});
  if (const LowRank* adapter = projection.weight.adapter.get()) {
    backend.Project(
        {x, tokens, arena.MatrixOf(adapter->a), /*accumulate=*/false, LowRankBuffer(call)});
    AddLowRank(*adapter, call.out, call);
  }
}

}  // namespace plimsoll
