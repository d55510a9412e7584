// The part of model/weights/tensor_reader.h that turns a GptqMatrix's tensors into blocks.
#ifndef PLIMSOLL_MODEL_WEIGHTS_GPTQ_READER_H_
#define PLIMSOLL_MODEL_WEIGHTS_GPTQ_READER_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "model/weights/tensor_origin.h"
#include "model/weights/tensor_reader.h"

namespace plimsoll {

// The columns, sorted by group. Fails if the index disagrees with the checkpoint's settings.
absl::StatusOr<std::vector<int32_t>> ReadGptqOrder(const Model& model, const GptqGroups& groups);

absl::Status ReadGptqPiece(const Model& model, const GptqMatrix& matrix, const TensorPiece& piece,
                           std::span<std::byte> out);

std::vector<Extent> GptqExtents(const GptqMatrix& matrix, const TensorPiece& piece);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_WEIGHTS_GPTQ_READER_H_
