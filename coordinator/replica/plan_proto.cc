#include "coordinator/replica/plan_proto.h"

#include "planner/cost/host_ram.h"
#include "planner/report/report_parts.h"
#include "plimsoll/v1/plan.pb.h"
#include "shard/layout.h"
#include "shard/layout_parts.h"
#include "shard/pool_sizes.h"

namespace plimsoll {
namespace {

void Fill(Range range, v1::Plan::Span* out) {
  out->set_first(range.begin);
  out->set_count(range.size());
}

void Fill(const ModelSpec& model, TensorType kv_type, v1::Plan::Model* out) {
  out->set_name(model.name);
  out->set_family(model.family);
  out->set_quantization(model.quantisation);
  out->set_weight_bytes(model.weight_bytes);
  out->set_parameters(model.parameters);
  out->set_layers(static_cast<int>(model.layers.size()));
  out->set_trained_context(model.trained_context);
  out->set_window(PoolsOf(model)[StateKind::kWindowed].window);
  out->set_windowed_layers(LayersWith(StateKind::kWindowed, model));
  if (const ExpertsSpec* experts = model.Find<ExpertsSpec>()) {
    out->set_experts(experts->count);
    out->set_active_experts(experts->active);
  }
  out->set_recurrent_layers(LayersWith(StateKind::kRecurrent, model));
  out->set_state_bytes_per_sequence(BytesOfState(StateKind::kRecurrent, model, kv_type));
  out->set_kv_bytes_per_token(BytesOfState(StateKind::kPaged, model, kv_type));
  out->set_quantized_on_load(model.quantised_on_load.has_value());
}

void Fill(const Prediction& predicted, v1::Plan::Prediction* out) {
  out->set_decode_tokens_per_second(predicted.decode_tokens_per_second);
  out->set_prefill_tokens_per_second(predicted.prefill_tokens_per_second);
  out->set_decode_bottleneck(predicted.decode_bottleneck);
  out->set_prefill_bottleneck(predicted.prefill_bottleneck);
  out->set_request_seconds(predicted.request_seconds);
  out->set_batch_tokens_per_second(predicted.batch_tokens_per_second);
  out->set_batch_streams(predicted.batch_streams);
  out->set_cached_decode_tokens_per_second(predicted.cached_decode_tokens_per_second);
  for (const DecodeSpeed& speed : predicted.decode_by_context) {
    v1::Plan::DecodeSpeed* added = out->add_decode_by_context();
    added->set_context(speed.context);
    added->set_tokens_per_second(speed.tokens_per_second);
  }
}

void Fill(const SpeculationPlan& speculation, v1::Plan::Speculation* out) {
  out->set_method(SpeculationName(speculation.method));
  out->set_drafter_bytes(speculation.drafter_bytes);
  out->set_assumed_acceptance(speculation.assumed_acceptance);
  out->set_draft_tokens(speculation.pace.length);
  out->set_decode_tokens_per_second(speculation.pace.tokens_per_second);
}

void Fill(const Advice& advice, v1::Plan::Advice* out) {
  out->set_text(advice.text);
  out->mutable_flags()->Assign(advice.flags.begin(), advice.flags.end());
}

// For both kinds of device message.
template <typename Message>
void FillIdentity(const Cluster& cluster, int index, Message* out) {
  const Device& device = cluster.devices[index];
  out->set_name(device.name);
  out->set_host(cluster.hosts[device.host].name);
  out->set_id(device.id);
  out->set_free_bytes(device.free_bytes);
}

void FillSlices(const ModelSpec& model, const Shard& shard, v1::Plan::Device* out) {
  ForEachBlock(model, shard, [&](const BlockSpec& block, const BlockSlice& slice) {
    if (const BlockCut cut = CutOf(block); cut.axis == CutAxis::kHeads && !out->has_heads()) {
      Fill(slice.items, out->mutable_heads());
      Fill(cut.KvHeadsOf(slice.items), out->mutable_kv_heads());
    }
    if (out->has_ffn_columns()) return;
    if (const auto* experts = std::get_if<ExpertsSpec>(&block.op)) {
      Fill(experts->ColumnsOf(slice), out->mutable_ffn_columns());
      Fill(experts->ExpertsOf(slice), out->mutable_experts());
    } else if (std::holds_alternative<FeedForwardSpec>(block.op)) {
      Fill(slice.items, out->mutable_ffn_columns());
    }
  });
}

void Fill(const Placement& placement, const ModelSpec& model, const Cluster& cluster,
          v1::Plan::Device* out) {
  const Shard& shard = placement.shard;
  FillIdentity(cluster, placement.device, out);
  out->set_rank(shard.rank);
  out->set_memory_bytes(cluster.devices[placement.device].memory_bytes);
  out->set_spill(cluster.devices[placement.device].spill_only);
  out->set_reserve_bytes(placement.reserve_bytes);
  out->set_weight_bytes(placement.weight_bytes);
  out->set_kv_bytes(placement.kv_bytes);
  out->set_scratch_bytes(placement.scratch_bytes);
  out->set_runtime_bytes(placement.runtime_bytes);
  out->set_total_bytes(placement.total_bytes());
  if (placement.host_bytes > 0) {
    v1::Plan::Offload& offload = *out->mutable_offload();
    offload.set_total_bytes(placement.host_bytes);
    offload.set_weight_bytes(placement.host_weight_bytes);
    offload.set_cached_bytes(placement.cached_bytes);
    offload.set_threads(shard.offload.threads);
    offload.set_most_cpu_tokens(shard.offload.most_cpu_tokens);
  }

  Fill(shard.layers, out->mutable_layers());
  FillSlices(model, shard, out);
  const bool has_vocab = shard.layers.begin == 0 || shard.layers.end == std::ssize(model.layers);
  Fill(has_vocab ? shard.vocab : Range{}, out->mutable_vocab_rows());
}

void FillHardware(const Plan& plan, const ModelSpec& model, const Cluster& cluster, v1::Plan* out) {
  for (const Stage& stage : plan.stages) {
    v1::Plan::Stage* stage_out = out->add_stages();
    Fill(stage.ranks.front().shard.layers, stage_out->mutable_layers());
    for (const Placement& placement : stage.ranks) {
      stage_out->add_devices(out->devices_size());
      v1::Plan::Device* device = out->add_devices();
      device->set_stage(out->stages_size() - 1);
      Fill(placement, model, cluster, device);
    }
  }
  for (const UnusedDevice& unused : plan.unused) {
    v1::Plan::UnusedDevice* device = out->add_unused_devices();
    FillIdentity(cluster, unused.device, device);
    device->set_reason(unused.reason);
  }
  for (size_t i = 0; i < plan.host_memory_bytes.size(); ++i) {
    v1::Plan::Host* host = out->add_hosts();
    host->set_name(cluster.hosts[i].name);
    host->set_memory_bytes(cluster.hosts[i].memory_bytes);
    host->set_needed_bytes(plan.host_memory_bytes[i]);
    host->set_link(cluster.hosts[i].link.name);
    host->set_coordinator_bytes(CoordinatorBytes(cluster.hosts[i], plan.options));
    host->set_reserve_bytes(HostReserveBytes(HostRamBytes(cluster.hosts[i]), plan.options));
    if (cluster.hosts[i].free_is_measured) host->set_free_bytes(cluster.hosts[i].free_bytes);
  }
}

}  // namespace

void ToProto(const Plan& plan, const ModelSpec& model, const Cluster& cluster, v1::Plan* out) {
  out->set_fits(plan.fits);
  out->set_context(plan.limits.context);
  out->set_max_context(plan.max_context);
  out->set_max_unspilled_context(plan.max_unspilled_context);
  out->set_spilled_layers(plan.spilled_layers);
  out->set_offloaded_bytes(plan.OffloadedBytes());
  out->set_context_reason(plan.context_reason);
  out->set_concurrency(plan.options.concurrency);
  out->set_max_concurrency(plan.max_concurrency);
  out->set_kv_pool_tokens(int64_t{plan.limits.kv_pages()} * kPageTokens);
  out->set_window_pool_tokens(int64_t{plan.limits.pools[StateKind::kWindowed].entries} *
                              kPageTokens);
  out->set_recurrent_states(plan.limits.pools[StateKind::kRecurrent].entries);
  out->set_kv_type(KvTypeName(plan.limits.kv_type));
  out->set_objective(ObjectiveName(plan.options.objective));
  out->set_step_tokens(plan.limits.step_tokens);
  out->set_max_sequences(plan.limits.slots);
  Fill(model, plan.limits.kv_type, out->mutable_model());
  FillHardware(plan, model, cluster, out);
  Fill(plan.predicted, out->mutable_predicted());
  if (plan.fits) Fill(plan.speculation, out->mutable_speculation());
  out->set_problem(plan.problem);
  out->set_shortfall_bytes(plan.shortfall_bytes);
  for (const Advice& advice : plan.advice) Fill(advice, out->add_advice());
  for (const Advice& advice : plan.faster) Fill(advice, out->add_faster());
  out->mutable_hints()->Assign(plan.hints.begin(), plan.hints.end());
  out->mutable_warnings()->Assign(plan.warnings.begin(), plan.warnings.end());
  out->mutable_notes()->Assign(plan.notes.begin(), plan.notes.end());
}

}  // namespace plimsoll
