// The Convert operation.
#include <cmath>

#include "tests/kernels/backend_suite.h"

namespace plimsoll {
namespace {

TEST_P(BackendSuite, NarrowingRoundsToEvenAndKeepsHugeValues) {
  const std::vector<float> x = {1,          1 + 0x1p-8f, 1 + 0x3p-8f, 1 + 0x5p-10f,
                                -0x1.8p19f, INFINITY,    NAN};
  auto* narrow = rig().Put(std::vector<uint16_t>(x.size()));
  backend().Convert(ConvertArgs::Narrow(1, std::ssize(x), rig().Put(x), narrow));
  EXPECT_EQ(rig().Get(narrow, x.size()),
            (std::vector<uint16_t>{0x3f80, 0x3f80, 0x3f82, 0x3f81, 0xc940, 0x7f80, 0x7fc0}));
}

TEST_P(BackendSuite, WideningAddsToFloatsWithoutRoundingThem) {
  constexpr int kWidth = 1030;
  std::vector<float> sums(2 * kWidth), expected;
  for (size_t i = 0; i < sums.size(); ++i) expected.push_back((sums[i] = 1e6f + i) + 0.5f);
  float* out = rig().Put(sums);
  const uint16_t* halves = rig().Put(std::vector<uint16_t>(sums.size(), 0x3f00));
  backend().Convert(ConvertArgs::Widen(2, kWidth, halves, out, /*adds=*/true));
  EXPECT_EQ(rig().Get(out, sums.size()), expected);
}

TEST_P(BackendSuite, ConvertingFloatsSpreadsTheirRows) {
  const reference::Rows x = rig().RandomRows(3, 131);
  float* dense = rig().Put(x);
  float* out = rig().Output(3 * 259);
  backend().Convert(
      {.rows = 3, .width = 131, .x = dense, .x_stride = 131, .out = out, .out_stride = 259});
  EXPECT_EQ(rig().GetRows(out, 3, 131, 259), rig().GetRows(dense, 3, 131));
}

}  // namespace
}  // namespace plimsoll
