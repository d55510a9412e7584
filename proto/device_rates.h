// A device's measured rates on the wire.
#ifndef PLIMSOLL_PROTO_DEVICE_RATES_H_
#define PLIMSOLL_PROTO_DEVICE_RATES_H_

#include "kernels/measured_rates.h"

namespace plimsoll {
namespace v1 {
class DeviceRates;
}  // namespace v1

void ToProto(const MeasuredRates& rates, v1::DeviceRates* out);
// Empty if any figure is of no use.
MeasuredRates FromProto(const v1::DeviceRates& message);

// For a message with a field `rates`, which stays absent if nothing was measured.
template <typename Message>
void AddRates(const MeasuredRates& rates, Message& message) {
  if (!rates.empty()) ToProto(rates, message.mutable_rates());
}

}  // namespace plimsoll

#endif  // PLIMSOLL_PROTO_DEVICE_RATES_H_
