// A model's tensors by name, checked against their files and handed out once each.
#ifndef PLIMSOLL_MODEL_FAMILIES_TENSOR_TABLE_H_
#define PLIMSOLL_MODEL_FAMILIES_TENSOR_TABLE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "model/families/quantized_matrices.h"
#include "model/formats/header.h"
#include "model/spec.h"

namespace plimsoll {

// A `stem` is a name without its ".weight" or ".bias". The first error sticks, and a tensor that
// is asked for after it means nothing.
class TensorTable {
 public:
  // Of a multimodal model, only the text model's tensors are kept, under the names that they have
  // in a model of text alone.
  TensorTable(std::optional<Quantization> quantization, bool is_multimodal)
      : quantized_(std::move(quantization)), is_multimodal_(is_multimodal) {}

  // Leaves out the tensors whose names start so, from the files that are added afterwards.
  void Skip(std::vector<std::string> prefixes) { skipped_ = std::move(prefixes); }

  // The tensors of an n-gram table are kept apart and unchecked, for they follow rules of their
  // own.
  struct Unchecked {
    StoredTensor tensor;
    int file = 0;
    int64_t file_bytes = 0;
  };
  void SetNgramsApart() { sets_ngrams_apart_ = true; }
  // Null if there is none.
  const Unchecked* FindApart(const std::string& name) const {
    const auto found = apart_.find(name);
    return found != apart_.end() ? &found->second : nullptr;
  }
  // Each tensor must have a supported type, and lie inside the file apart from the others.
  absl::Status Add(const Header& header, int file);
  bool empty() const { return tensors_.empty(); }
  // Whether the files hold only the decoder, without the model around it that has the output head.
  bool is_decoder_alone() const { return is_decoder_alone_; }

  bool Has(const std::string& stem) const { return RowCount(stem) > 0; }
  bool HasBias(const std::string& stem) const { return tensors_.contains(stem + ".bias"); }
  int RowCount(const std::string& stem) const;  // 0 if it is missing.
  bool IsQuantized(const std::string& stem) const {
    return quantized_ && quantized_->RowCount(stem) > 0;
  }
  bool IsGptq(const std::string& stem) const { return quantized_ && quantized_->IsGptq(stem); }

  // With its scales, wherever the files keep them. An NVFP4 matrix takes its `.scale` tensor.
  Tensor Matrix(const std::string& stem, int rows, int columns, int stack = 1);
  Tensor Vector(const std::string& stem, int size, std::string_view suffix = "weight");
  void DropBias(const std::string& stem) { tensors_.erase(stem + ".bias"); }

  void Fail(const absl::Status& error) { status_.Update(error); }
  bool ok() const { return status_.ok(); }
  const absl::Status& status() const { return status_; }
  // Fails if a tensor is left. Otherwise sets the totals, and the quantisation if it has no name.
  absl::Status Finish(ModelSpec& spec) const;

 private:
  Tensor Take(const std::string& name, int rows, int columns, int stack = 1);
  void TakeMatrixScale(const std::string& stem, Tensor& matrix);
  Tensor Count(Tensor tensor);

  std::optional<QuantizedMatrices> quantized_;
  const bool is_multimodal_;
  bool is_decoder_alone_ = false;
  std::vector<std::string> skipped_;
  bool sets_ngrams_apart_ = false;
  std::map<std::string, Unchecked> apart_;
  std::map<std::string, Tensor, std::less<>> tensors_;
  std::map<TensorType, int64_t> values_taken_;
  absl::Status status_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FAMILIES_TENSOR_TABLE_H_
