// The part of model/weights/tensor_reader.h that joins a ScaledMatrix's codes and scales into
// blocks.
#ifndef PLIMSOLL_MODEL_WEIGHTS_SCALED_READER_H_
#define PLIMSOLL_MODEL_WEIGHTS_SCALED_READER_H_

#include <cstddef>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "model/weights/tensor_origin.h"
#include "model/weights/tensor_reader.h"

namespace plimsoll {

absl::Status ReadScaledPiece(const Model& model, const ScaledMatrix& matrix,
                             const TensorPiece& piece, std::span<std::byte> out);

std::vector<Extent> ScaledExtents(const ScaledMatrix& matrix, const TensorPiece& piece);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_WEIGHTS_SCALED_READER_H_
