// An engine that does what a real one does only now and then: stall, fail, or never end.
#ifndef PLIMSOLL_TESTS_COORDINATOR_API_FAKE_ENGINE_H_
#define PLIMSOLL_TESTS_COORDINATOR_API_FAKE_ENGINE_H_

#include <atomic>
#include <functional>
#include <future>
#include <list>
#include <mutex>

#include "absl/time/clock.h"
#include "coordinator/net/front_door.h"
#include "coordinator/request/engine_directory.h"
#include "text/tokenizer/vocabulary.h"

namespace plimsoll {

// It is also the directory of a server that has it alone.
class FakeEngine : public Engine, public EngineDirectory {
 public:
  // What every generation does once it has given `events`, unless they finish it.
  enum class Then { kStall, kFail, kRepeat };

  // Set these before the first request.
  std::vector<Event> events = {{.text = "Hi", .finish = FinishReason::kEndToken}};
  Then then = Then::kStall;
  absl::Status refusal;

  // Of each generation, once it has given an event.
  std::atomic<int64_t> backlog_bytes = 0;
  std::atomic<int> open_generations = 0;
  std::atomic<int> put_off = 0;  // Every grammar is new to it.
  std::atomic<int64_t> reads = 0;
  std::atomic<int64_t> events_taken = 0;

  Request last_request() const {
    const std::lock_guard lock(mutex_);
    return last_request_;
  }

  absl::StatusOr<std::unique_ptr<Generation>> Generate(const Request& request) override {
    if (!refusal.ok()) return refusal;
    if (request.constraint.kind != Constraint::kNone && !request.may_compile) {
      ++put_off;
      return MustCompile();
    }
    const std::lock_guard lock(mutex_);
    last_request_ = request;
    return std::make_unique<Scripted>(*this);
  }
  absl::StatusOr<std::unique_ptr<Generation>> Embed(const EmbedRequest&) override {
    return absl::UnimplementedError("this engine does not embed");
  }
  absl::StatusOr<std::vector<int32_t>> Tokenize(const Request&) const override {
    return std::vector<int32_t>{0};
  }
  absl::Status Readiness() const override { return refusal; }
  ModelInfo model_info() const override { return {.name = "org/fake 1B", .context = 64}; }
  const TextModel& text() const override { return text_; }
  void NoteUnreadable(const std::string&, const absl::Status&) override {}

  absl::StatusOr<std::shared_ptr<Engine>> Find(std::string_view) override { return All().front(); }
  bool has_several() const override { return true; }  // So that every name is read.
  std::vector<std::shared_ptr<Engine>> All() override {
    return {std::shared_ptr<Engine>(std::shared_ptr<void>(), this)};
  }

 private:
  class Scripted : public Generation {
   public:
    explicit Scripted(FakeEngine& engine) : engine_(engine) { ++engine_.open_generations; }
    ~Scripted() override { --engine_.open_generations; }

    absl::StatusOr<std::optional<Event>> Next(absl::Duration) override {
      ++engine_.reads;
      const std::vector<Event>& events = engine_.events;
      if (given_ < events.size() || engine_.then == Then::kRepeat) {
        ++engine_.events_taken;
        return events[given_++ % events.size()];
      }
      if (engine_.then == Then::kFail) return absl::UnavailableError("the workers are gone");
      return std::nullopt;
    }
    bool done() const override {
      return given_ > 0 && given_ == engine_.events.size() && engine_.events.back().finish;
    }
    Usage usage() const override { return {7, 4, static_cast<int>(given_)}; }
    int64_t backlog_bytes() const override { return given_ > 0 ? engine_.backlog_bytes.load() : 0; }

   private:
    FakeEngine& engine_;
    size_t given_ = 0;
  };

  static Tokenizer OneLetterTokenizer() {
    return *Tokenizer::Create({.tokens = {{"a", TokenKind::kNormal}}});
  }

  const TextModel text_{OneLetterTokenizer()};
  mutable std::mutex mutex_;
  Request last_request_;
};

// Keeps a lane busy for as long as it lives.
class BusyLane {
 public:
  BusyLane(FrontDoor& door, Lane lane) {
    door.loop().Run([&] { door.Post(lane, [end = end_.get_future().share()] { end.wait(); }); });
  }

 private:
  std::promise<void> end_;
};

// As requests under way would hold it. `free_bytes` is at least a sixteenth of the pool.
inline std::list<Claim> AllOfThePoolBut(int64_t free_bytes, FrontDoor& door) {
  std::list<Claim> claims;
  const int64_t half = (door.budget().pool_bytes() - free_bytes) / 2;
  for (int i = 0; i < 2; ++i) claims.emplace_back(door.budget()).ResizeRunning(half).IgnoreError();
  return claims;
}

// Whether `condition` comes to hold. The deadline is only there to end a test that has failed.
inline bool Eventually(const std::function<bool()>& condition) {
  const absl::Time deadline = absl::Now() + absl::Seconds(60);
  while (!condition() && absl::Now() < deadline) absl::SleepFor(absl::Milliseconds(5));
  return condition();
}

}  // namespace plimsoll

#endif  // PLIMSOLL_TESTS_COORDINATOR_API_FAKE_ENGINE_H_
