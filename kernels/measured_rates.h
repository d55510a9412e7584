// What a device was timed at, with Plimsoll's own kernels. Plain data.
#ifndef PLIMSOLL_KERNELS_MEASURED_RATES_H_
#define PLIMSOLL_KERNELS_MEASURED_RATES_H_

#include <compare>
#include <map>
#include <optional>
#include <string_view>

#include "model/tensor_type.h"

namespace plimsoll {

struct Rate {
  double bytes_per_second = 0;       // For one token, from memory that no cache holds.
  double operations_per_second = 0;  // For a step of a prompt.

  // False for what no device does, such as a figure that was never measured or is NaN.
  bool IsUsable() const {
    const auto is_sane = [](double rate) { return rate >= 1 && rate <= 1e18; };
    return is_sane(bytes_per_second) && is_sane(operations_per_second);
  }
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the comparison with 0.
  auto operator<=>(const Rate&) const = default;
};

struct MeasuredRates {
  std::map<TensorType, Rate> products;  // By the weights' type. A GPU has only those it has served.
  Rate attention;                       // Over an F16 cache.
  double layer_seconds = 0;             // What a Llama layer takes besides, whatever its size.
  // For each token and each row or column of a product: the norms, rounding, RoPE and activations
  // around it, which weigh most in narrow matrices. 0 on a GPU.
  double value_seconds = 0;

  bool empty() const { return products.empty(); }
  bool IsUsable() const {
    for (const auto& [type, rate] : products) {
      if (!rate.IsUsable()) return false;
    }
    const auto is_sane = [](double seconds) { return seconds >= 0 && seconds <= 1e6; };
    return !empty() && attention.IsUsable() && is_sane(layer_seconds) && is_sane(value_seconds);
  }
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the comparison with 0.
  auto operator<=>(const MeasuredRates&) const = default;
};

// Rates are stored under their type's name.
constexpr std::optional<TensorType> TypeOfRate(std::string_view name) {
  for (const TensorTypeInfo& info : kTensorTypes) {
    if (info.name == name) return info.type;
  }
  return std::nullopt;
}

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_MEASURED_RATES_H_
