#include "proto/device_rates.h"

#include <string>

#include "plimsoll/v1/cluster.pb.h"

namespace plimsoll {

void ToProto(const MeasuredRates& rates, v1::DeviceRates* out) {
  const auto write = [](const Rate& rate, v1::DeviceRates::Rate& message) {
    message.set_bytes_per_second(rate.bytes_per_second);
    message.set_operations_per_second(rate.operations_per_second);
  };
  for (const auto& [type, rate] : rates.products) {
    write(rate, (*out->mutable_products())[std::string(InfoOf(type).name)]);
  }
  write(rates.attention, *out->mutable_attention());
  out->set_layer_seconds(rates.layer_seconds);
  out->set_value_seconds(rates.value_seconds);
}

MeasuredRates FromProto(const v1::DeviceRates& message) {
  const auto read = [](const v1::DeviceRates::Rate& rate) {
    return Rate{rate.bytes_per_second(), rate.operations_per_second()};
  };
  MeasuredRates rates{.attention = read(message.attention()),
                      .layer_seconds = message.layer_seconds(),
                      .value_seconds = message.value_seconds()};
  for (const auto& [name, rate] : message.products()) {
    if (const std::optional<TensorType> type = TypeOfRate(name)) rates.products[*type] = read(rate);
  }
  return rates.IsUsable() ? rates : MeasuredRates{};
}

}  // namespace plimsoll
