// Gives each place in a model its tensor.
#ifndef PLIMSOLL_MODEL_FAMILIES_BINDER_H_
#define PLIMSOLL_MODEL_FAMILIES_BINDER_H_

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/families/model_config.h"
#include "model/families/tensor_table.h"
#include "model/model_headers.h"
#include "model/spec.h"

namespace plimsoll {

// Every tensor must have a supported type and the shape that the config implies, lie inside its
// file apart from the others, and have a place.
absl::StatusOr<ModelSpec> BindTensors(const ModelConfig& model_config,
                                      const ModelHeaders& model_headers);

class Adapter;

// The same for the model that lies in those `files` of `headers`. `adapter` may be null.
absl::StatusOr<ModelSpec> BindTensors(ModelConfig model_config, std::span<const Header> headers,
                                      Range files, Adapter* adapter);

// What a family's own code builds its layers with. A `role` is a tensor's name within its layer,
// with or without ".weight". Errors stick in the table.
class Binder {
 public:
  // `adapter` may be null.
  Binder(ModelConfig& model_config, TensorTable& table, Adapter* adapter);

  void Bind();

  const ModelConfig& config() const { return config_; }
  const TensorNames& names() const { return names_; }
  ModelSpec& spec() { return spec_; }
  TensorTable& table() { return table_; }

  // The name that this model's file format has.
  std::string_view Named(std::string_view in_gguf, std::string_view in_safetensors) const {
    return config_.is_gguf() ? in_gguf : in_safetensors;
  }
  std::string Stem(std::string_view role) const { return prefix_ + std::string(role); }
  bool Has(std::string_view role) const { return table_.Has(Stem(role)); }

  // Calls it for each layer in turn. Outside it, a role is a whole name.
  void BindLayers(const std::function<LayerSpec(const LayerConfig&)>& bind_layer);
  // Attention and a feed-forward, as in most families.
  LayerSpec BindLayer(const LayerConfig& shape);
  // The query projection has `query_parts` times the rows that the heads need.
  AttentionSpec BindAttention(const LayerConfig& shape, int query_parts = 1);
  FeedForwardSpec BindFeedForward(const LayerConfig& shape);
  FeedForwardSpec BindFeedForward(int width, Activation activation, const ExpertNames& names);
  ExpertsSpec BindExperts(const LayerConfig& shape);
  ExpertsSpec ExpertsOf(const LayerConfig& shape) const;  // Without tensors.

  Tensor Norm(std::string_view role, int size);
  Projection Project(std::string_view role, int rows, int columns, bool needs_bias = false);
  Tensor Take(std::string_view role, int rows, int columns, int stack = 1);
  Tensor TakeFloats(std::string_view role, int rows, int columns, int stack = 1);
  // Take and Project call this. It is for a matrix that an adapter has, but that the model stores
  // within a larger one: `parts` are its rows, in turn.
  void Adapt(std::string_view role, std::span<Tensor> parts);

 private:
  void DropPlaceholderBias(const std::string& stem);
  void BindEnds();
  void BindRope(RopeSpec& rope);
  void FoldColumnOrder(FeedForwardSpec& op);
  const ExpertNames& FindExpertNames() const;
  Tensor Stack(std::string_view role, int rows, int columns);

  const ModelConfig& config_;
  ModelSpec& spec_;
  const Family& family_;
  const TensorNames& names_;
  TensorTable& table_;
  Adapter* const adapter_;
  std::string prefix_;  // Of the layer that is being bound.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FAMILIES_BINDER_H_
