#include "worker/session/outbox.h"

#include <future>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace plimsoll {
namespace {

// Writes nothing until it is opened.
class GatedStream : public CoordinatorStream {
 public:
  void Send(const v1::WorkerMessage& message) override {
    opened_.wait();
    written.push_back(message.step_done().number());
  }
  absl::Status Receive(const std::function<void(v1::CoordinatorMessage&&)>&) override {
    return absl::OkStatus();
  }

  std::promise<void> gate;
  std::vector<int64_t> written;

 private:
  const std::future<void> opened_ = gate.get_future();
};

v1::WorkerMessage Done(int number) {
  v1::WorkerMessage message;
  message.mutable_step_done()->set_number(number);
  return message;
}

TEST(OutboxTest, PostingDoesNotWaitAndNothingOvertakesOrIsLost) {
  GatedStream stream;
  {
    Outbox outbox(stream);
    outbox.Post(Done(1));
    outbox.Post(Done(2));
    stream.gate.set_value();
    outbox.Send(Done(3));
    EXPECT_THAT(stream.written, testing::ElementsAre(1, 2, 3));
    outbox.Post(Done(4));
  }
  EXPECT_THAT(stream.written, testing::ElementsAre(1, 2, 3, 4));
}

}  // namespace
}  // namespace plimsoll
