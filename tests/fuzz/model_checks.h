#ifndef PLIMSOLL_TESTS_FUZZ_MODEL_CHECKS_H_
#define PLIMSOLL_TESTS_FUZZ_MODEL_CHECKS_H_

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "model/model.h"
#include "model/weights/tensor_reader.h"
#include "tests/fuzz/fuzzer.h"

namespace plimsoll {

class ScratchFolder {
 public:
  ScratchFolder() { std::filesystem::create_directories(path_); }
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::string Write(const char* name, std::string_view bytes) const {
    std::ofstream(path_ / name) << bytes;
    return path_ / name;
  }

 private:
  const std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / ("plimsoll-fuzz-" + std::to_string(getpid()));
};

// A file of weights from a short input, so that mutations land in its header. The input is a 16-bit
// count, an 8-byte pattern and the header; the file is the header, and the pattern that many times.
inline std::string ExpandWeights(std::string_view input) {
  if (input.size() < 10) return std::string(input);
  const int count = static_cast<uint8_t>(input[0]) | static_cast<uint8_t>(input[1]) << 8;
  std::string data(input.substr(2, 8));
  const size_t data_bytes = data.size() * count;
  while (data.size() < data_bytes) data += data;
  return std::string(input.substr(10)).append(data, 0, data_bytes);
}

inline void ReadLastRow(const Model& model, const Tensor& tensor) {
  Require(tensor.rows > 0 && tensor.columns > 0 && tensor.stack > 0, "a tensor is not empty");
  const TensorPiece piece = {
      &tensor, {tensor.rows - 1, tensor.rows}, {0, tensor.columns}, tensor.stack - 1};
  for (const Extent& extent : ExtentsOf(piece)) {
    const int64_t end = extent.offset + (extent.count - 1) * extent.stride + extent.bytes;
    Require(extent.offset >= 0 && end <= model.files.at(extent.file)->size(),
            "a tensor lies inside its file");
  }
  std::vector<std::byte> row(piece.bytes());
  ReadPiece(model, piece, row).IgnoreError();  // GPTQ's group indices may be found wrong only now.
  ReadMatrixScale(model, tensor, piece.expert).status().IgnoreError();
  if (tensor.reordered) Accepted(ReadColumnOrder(model, tensor));
}

// Opens the model, checks what the planner and the kernels rely on, and reads some of it.
inline void ExerciseModel(const std::string& path, const std::string& adapter = "") {
  const absl::StatusOr<Model> model = OpenModel(path, adapter);
  if (!Accepted(model)) return;
  const ModelSpec& spec = model->spec;
  Require(!spec.layers.empty() && spec.trained_context > 0, "a model has layers and a context");
  for (const Tensor* tensor : {&spec.embedding, &spec.final_norm, &spec.head_or_embedding()}) {
    if (tensor == &spec.final_norm && spec.final_mixer) continue;
    Require(tensor->columns == spec.hidden, "a tensor has its model's width");
    ReadLastRow(*model, *tensor);
  }
  for (const LayerSpec& layer : spec.layers) {
    if (const auto* op = layer.Find<AttentionSpec>()) {
      Require(op->kv_heads > 0 && op->heads % op->kv_heads == 0, "KV heads divide the heads");
      Require(spec.ropes.at(op->rope).dims() <= op->head_dim, "RoPE stays inside a head");
      Require(op->window >= 0, "a window is not negative");
    }
    for (const BlockSpec& block : layer.blocks) {
      for (const WeightUse& use : WeightsOf(block, WholeOf(block))) {
        const Tensor& tensor = *use.tensor;
        Require(use.rows[use.rows.count - 1].end <= tensor.rows &&
                    use.columns[use.columns.count - 1].end <= tensor.columns &&
                    use.experts.end <= tensor.stack,
                "a block's weights lie inside their tensors");
        Require(use.active > 0 && use.active <= tensor.stack, "the active experts exist");
        ReadLastRow(*model, tensor);
      }
    }
  }
}

}  // namespace plimsoll

#endif  // PLIMSOLL_TESTS_FUZZ_MODEL_CHECKS_H_
