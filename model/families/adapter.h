// A LoRA adapter, from PEFT or in a GGUF, matched to a model in either format.
#ifndef PLIMSOLL_MODEL_FAMILIES_ADAPTER_H_
#define PLIMSOLL_MODEL_FAMILIES_ADAPTER_H_

#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "model/families/model_config.h"
#include "model/families/tensor_table.h"
#include "model/model_headers.h"

namespace plimsoll {

// Hands out the adapter's pairs of matrices, once each. Errors stick until Finish.
class Adapter {
 public:
  // The adapter is the last of `model_headers`. Both arguments must outlive this.
  Adapter(const ModelHeaders& model_headers, const ModelConfig& model_config);

  // `role` names a matrix of the layer, in the model's format, whose rows are those of `parts` in
  // turn. Does nothing if the adapter leaves that matrix alone.
  void Attach(int layer, std::string_view role, std::span<Tensor> parts);

  // Fails if any of the adapter has not been attached. Otherwise adds it to the model's totals.
  absl::Status Finish(ModelSpec& spec) const;

 private:
  void CheckSettings();
  // `stem` is in the adapter's format.
  void AttachPair(const std::string& stem, int layer, std::string_view gguf_role,
                  std::span<Tensor> parts);
  float ScaleOf(const std::string& module, int rank);

  const Metadata& settings_;
  const ModelConfig& config_;
  const std::string file_name_;
  const bool is_gguf_;
  TensorTable table_;
  int rank_ = 0;
  int adapted_parts_ = 0;
  int64_t values_ = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FAMILIES_ADAPTER_H_
