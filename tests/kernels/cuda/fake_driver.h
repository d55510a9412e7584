// A stand-in for libcuda.so.1, with just what the module's loader asks of it. In another process
// it starts as FAKE_DRIVER says: its fields, with spaces between.
#ifndef PLIMSOLL_TESTS_KERNELS_CUDA_FAKE_DRIVER_H_
#define PLIMSOLL_TESTS_KERNELS_CUDA_FAKE_DRIVER_H_

namespace plimsoll {

struct FakeDriver {
  int start_result = 0;  // A negative one is a signal to raise.
  int cards = 0;
  int cuda_version = 0;
  int compute_capability = 0;
};

void SetFakeDriver(const FakeDriver& driver);

}  // namespace plimsoll

#endif  // PLIMSOLL_TESTS_KERNELS_CUDA_FAKE_DRIVER_H_
