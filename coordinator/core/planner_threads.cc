#include "coordinator/core/planner_threads.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

namespace plimsoll {

struct PlannerThreads::State {
  // Returns what delivers its answer.
  using Search = std::function<std::function<void()>(const std::stop_token&)>;
  // A replica or the allotter, while it has a query here.
  struct Asker {
    int64_t latest_number = 0;
    Search next;
    std::stop_source stop;  // Of the query in hand.
    bool is_in_hand = false;
  };

  static void Add(const std::shared_ptr<State>& state, int64_t id, int64_t number, Search search) {
    constexpr size_t kMostThreads = 4;
    const std::lock_guard lock(state->mutex);
    Asker& asker = state->askers[id];
    // Two threads may bring theirs out of order.
    if (state->is_closed || number < asker.latest_number) return;
    if (!asker.next && !asker.is_in_hand) state->line.push_back(id);
    asker.latest_number = number;
    asker.next = std::move(search);
    asker.stop.request_stop();
    if (state->threads.size() < std::min(state->askers.size(), kMostThreads)) {
      state->threads.emplace_back([state] { state->Run(); });
    }
    state->changed.notify_all();
  }

  void Run() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [this] { return !line.empty() || is_closed; });
      if (is_closed) return;
      const int64_t id = line.front();
      line.pop_front();
      Asker& asker = askers.at(id);
      Search search = std::exchange(asker.next, nullptr);
      asker.stop = {};
      asker.is_in_hand = true;
      const std::stop_token stop = asker.stop.get_token();
      ++searching;
      lock.unlock();
      std::function<void()> deliver = std::exchange(search, nullptr)(stop);
      lock.lock();
      --searching;
      changed.notify_all();
      if (is_closed) return;
      ++delivering;
      lock.unlock();
      std::exchange(deliver, nullptr)();
      lock.lock();
      --delivering;
      changed.notify_all();
      asker.is_in_hand = false;
      if (asker.next) {
        line.push_back(id);
      } else {
        askers.erase(id);
      }
    }
  }

  std::function<void(PlanAnswer)> deliver_plan;
  std::function<void(AllotmentAnswer)> deliver_allotment;
  std::mutex mutex;
  std::condition_variable changed;
  std::map<int64_t, Asker> askers;
  std::deque<int64_t> line;  // Those that have a query waiting, and none in hand.
  std::vector<std::thread> threads;
  int searching = 0;
  int delivering = 0;
  bool is_closed = false;
};

PlannerThreads::PlannerThreads(std::function<void(PlanAnswer)> deliver_plan,
                               std::function<void(AllotmentAnswer)> deliver_allotment)
    : state_(std::make_shared<State>()) {
  state_->deliver_plan = std::move(deliver_plan);
  state_->deliver_allotment = std::move(deliver_allotment);
}

PlannerThreads::~PlannerThreads() {
  std::unique_lock lock(state_->mutex);
  state_->is_closed = true;
  for (auto& [id, asker] : state_->askers) asker.stop.request_stop();
  state_->changed.notify_all();
  state_->changed.wait(lock, [this] { return state_->delivering == 0; });
  const bool have_stopped = state_->changed.wait_for(lock, std::chrono::seconds(2),
                                                     [this] { return state_->searching == 0; });
  lock.unlock();
  for (std::thread& thread : state_->threads) have_stopped ? thread.join() : thread.detach();
}

void PlannerThreads::Ask(PlanQuery query) {
  const int64_t replica = query.replica;
  const int64_t number = query.number;
  State::Add(state_, replica, number,
             [state = state_.get(), query = std::move(query)](const std::stop_token& stop) mutable {
               query.chooser.StopWith(stop);
               return std::function<void()>([state, answer = query.Answer()]() mutable {
                 state->deliver_plan(std::move(answer));
               });
             });
}

// There is one at a time.
void PlannerThreads::Ask(AllotmentQuery query) {
  constexpr int64_t kAllotter = -1;
  State::Add(state_, kAllotter, 0,
             [state = state_.get(), query = std::move(query)](const std::stop_token& stop) {
               return std::function<void()>([state, answer = query.Answer(stop)]() mutable {
                 state->deliver_allotment(std::move(answer));
               });
             });
}

}  // namespace plimsoll
