#include "model/families/drafters.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/status.h"
#include "model/families/binder.h"
#include "model/weights/tensor_origin.h"

namespace plimsoll {
namespace {

struct PredictionNames {
  std::string prefix;  // Of all its tensors.
  std::string layer, projection, embedding_norm, hidden_norm, final_norm;
};

// Of the first prediction layer in those files. A model that has several repeats that one instead.
std::optional<PredictionNames> FindPredictionLayer(std::span<const Header> headers, Range files) {
  constexpr std::string_view kInGguf = "nextn.eh_proj.weight";
  for (const Header& header : headers.subspan(files.begin, files.size())) {
    for (const StoredTensor& tensor : header.tensors) {
      if (tensor.name.starts_with("mtp.fc.")) {
        return PredictionNames{"mtp.",
                               "mtp.layers.0.",
                               "mtp.fc",
                               "mtp.pre_fc_norm_embedding",
                               "mtp.pre_fc_norm_hidden",
                               "mtp.norm"};
      }
      if (const size_t end = tensor.name.find(".eh_proj.");
          end != std::string::npos && tensor.name.starts_with("model.layers.")) {
        const std::string layer = tensor.name.substr(0, end + 1);
        return PredictionNames{layer,           layer,           layer + "eh_proj",
                               layer + "enorm", layer + "hnorm", layer + "shared_head.norm"};
      }
      if (!tensor.name.ends_with(kInGguf)) continue;
      const std::string block = tensor.name.substr(0, tensor.name.size() - kInGguf.size());
      return PredictionNames{block,
                             block,
                             block + "nextn.eh_proj",
                             block + "nextn.enorm",
                             block + "nextn.hnorm",
                             block + "nextn.shared_head_norm"};
    }
  }
  return std::nullopt;
}

// It has the shape of the model's last layer, with attention.
absl::StatusOr<DrafterSpec> BindPredictionLayer(ModelConfig config, const ModelSpec& model,
                                                std::span<const Header> headers, Range files,
                                                const PredictionNames& names) {
  TensorTable table(config.quantization, /*is_multimodal=*/false);
  for (int i = files.begin; i < files.end; ++i) {
    Header own{.file = headers[i].file};
    std::ranges::copy_if(
        headers[i].tensors, std::back_inserter(own.tensors),
        [&](const StoredTensor& tensor) { return tensor.name.starts_with(names.prefix); });
    RETURN_IF_ERROR(table.Add(own, i));
  }
  config.layers = {config.layers.back()};
  config.layers.front().is_recurrent = false;
  config.lone_layer_prefix = names.layer;
  ModelSpec& spec = config.spec;
  spec = model;
  spec.layers.clear();
  spec.adapter_rank = 0;
  Binder binder(config, table, /*adapter=*/nullptr);
  config.family->code->bind_layers(binder);
  if (binder.Has(names.final_norm)) spec.final_norm = binder.Norm(names.final_norm, spec.hidden);
  const Tensor projection = binder.Take(names.projection, spec.hidden, 2 * spec.hidden);
  PredictionInput input{binder.Norm(names.embedding_norm, spec.hidden),
                        binder.Norm(names.hidden_norm, spec.hidden), projection, projection};
  RETURN_IF_ERROR(table.status());
  if (projection.reordered || spec.hidden % InfoOf(projection.type).block_values != 0) {
    return Unsupported("tensor '{}' is quantised so that it cannot be cut in two", projection.name);
  }
  return DrafterSpec{std::move(spec), std::move(input)};
}

absl::StatusOr<DrafterSpec> BindDraftModel(const ModelSpec& model,
                                           const ModelHeaders& model_headers) {
  constexpr std::string_view kPrefix = kDraftSettings;
  Metadata settings;
  for (const auto& [key, value] : model_headers.settings.values) {
    if (key.starts_with(kPrefix)) settings.values.emplace(key.substr(kPrefix.size()), value);
  }
  ASSIGN_OR_RETURN(ModelConfig config,
                   (model_headers.draft_is_gguf ? ConfigFromGguf : ConfigFromJson)(settings));
  ASSIGN_OR_RETURN(ModelSpec draft, BindTensors(std::move(config), model_headers.headers,
                                                model_headers.DraftHeaders(), /*adapter=*/nullptr));
  if (!draft.generates) return InvalidArgument("it has no output head, and so writes no text");
  if (draft.Find<DeltaNetSpec>() != nullptr || draft.final_mixer) {
    return Unsupported(
        "a draft model with recurrent layers is not supported; use a file of the model that has "
        "its prediction layer (MTP), and leave out --draft");
  }
  if (draft.hidden > model.hidden) {
    return InvalidArgument("its hidden size is {} and the model's only {}; name a smaller model",
                           draft.hidden, model.hidden);
  }
  // Models of one family pad their vocabulary to different sizes.
  if (draft.vocab > model.vocab) {
    draft.vocab = model.vocab;
    draft.embedding = RowsOf(draft.embedding, {0, model.vocab});
    if (draft.head) draft.head = RowsOf(*draft.head, {0, model.vocab});
  }
  return DrafterSpec{std::move(draft)};
}

// A file of a prediction layer may have the embedding and the head too, but no other layer.
bool HasOtherLayers(std::span<const Header> headers, Range files, const PredictionNames& names) {
  return std::ranges::any_of(headers.subspan(files.begin, files.size()), [&](const Header& header) {
    return std::ranges::any_of(header.tensors, [&](const StoredTensor& tensor) {
      return tensor.name.starts_with("blk.0.") && !tensor.name.starts_with(names.prefix);
    });
  });
}

absl::StatusOr<DrafterSpec> BindNamedDrafter(const ModelConfig& model_config,
                                             const ModelSpec& model,
                                             const ModelHeaders& model_headers) {
  const Range files = model_headers.DraftHeaders();
  const std::optional<PredictionNames> names = FindPredictionLayer(model_headers.headers, files);
  if (!names || !model_headers.draft_is_gguf ||
      HasOtherLayers(model_headers.headers, files, *names)) {
    return BindDraftModel(model, model_headers);
  }
  if (!model_config.may_have_prediction_layer || !model_config.is_gguf()) {
    return Unsupported(
        "it is a prediction layer, which goes only with a GGUF of Qwen3.5 or 3.6, GLM, DeepSeek or "
        "Kimi");
  }
  return BindPredictionLayer(model_config, model, model_headers.headers, files, *names);
}

}  // namespace

absl::Status BindDrafter(const ModelConfig& model_config, const ModelHeaders& model_headers,
                         ModelSpec& model) {
  if (model_headers.draft_files > 0) {
    absl::StatusOr<DrafterSpec> named = BindNamedDrafter(model_config, model, model_headers);
    RETURN_IF_ERROR(WithContext(named.status(), "--draft"));
    model.drafter = std::make_shared<const DrafterSpec>(*std::move(named));
    return absl::OkStatus();
  }
  if (!model_config.may_have_prediction_layer || !model.generates) return absl::OkStatus();
  const Range files{0, model_headers.DraftHeaders().begin};
  const std::optional<PredictionNames> names = FindPredictionLayer(model_headers.headers, files);
  if (!names) return absl::OkStatus();
  absl::StatusOr<DrafterSpec> own =
      BindPredictionLayer(model_config, model, model_headers.headers, files, *names);
  if (own.ok()) {
    model.drafter = std::make_shared<const DrafterSpec>(*std::move(own));
  } else {
    model.drafter_problem = Message(own.status());
  }
  return absl::OkStatus();
}

}  // namespace plimsoll
