// The tests that every back end must pass. Link the `backend_suite` library and write
//
//   INSTANTIATE_TEST_SUITE_P(Cpu, BackendSuite, testing::Values(BackendCase{...}),
//                            testing::PrintToStringParamName());
#ifndef PLIMSOLL_TESTS_KERNELS_BACKEND_SUITE_H_
#define PLIMSOLL_TESTS_KERNELS_BACKEND_SUITE_H_

#include <functional>
#include <memory>
#include <optional>
#include <ostream>
#include <string>

#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "kernels/backend.h"
#include "tests/kernels/rig.h"

namespace plimsoll {

// The largest error allowed, against double precision, in results whose typical size is 1.
struct Tolerances {
  // Rounding inputs to 8 bits costs 0.004 on average, and the worst of many results six times that.
  double quantized_product = 0.03;
  // F32, F16 and BF16 matrices, and quantised ones with inputs that 8 bits hold exactly.
  double float_product = 1e-5;
  // With keys and values that the cache holds exactly.
  double attention = 1e-5;
  double logprob = 1e-5;
};

struct BackendCase {
  std::string name;  // Letters, digits and underscores.
  // Null skips the test, for `skip_reason`. An error fails it.
  std::function<absl::StatusOr<std::unique_ptr<Backend>>()> create;
  Tolerances tolerances;
  std::string skip_reason = "this CPU lacks the instruction set";
  int samples = 8192;  // Rows sampled to measure frequencies; a slow emulation may take fewer.
};

inline void PrintTo(const BackendCase& backend, std::ostream* out) { *out << backend.name; }

class BackendSuite : public testing::TestWithParam<BackendCase> {
 protected:
  void SetUp() override;
  void TearDown() override;

  Rig& rig() { return *rig_; }
  Backend& backend() { return rig_->backend(); }
  const Tolerances& tolerances() const { return GetParam().tolerances; }
  double ProductTolerance(TensorType type) const;

 private:
  std::optional<Rig> rig_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TESTS_KERNELS_BACKEND_SUITE_H_
