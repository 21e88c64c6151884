#include "tools/bench/peers/threads.h"

#include <limits>
#include <shared_mutex>

#include "tools/bench/harness/measure.h"
#include "tools/bench/peers/workload.h"

namespace baton::bench {

PlainPool::PlainPool(int threads) : tasks_(std::numeric_limits<size_t>::max()) {
  GrowFutexHash();
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this] {
      while (const std::function<void()> task = tasks_.Pop()) task();
    });
  }
}

PlainPool::~PlainPool() {
  for (size_t i = 0; i < threads_.size(); ++i) Post(nullptr);
  for (std::thread& thread : threads_) thread.join();
}

void StartSleepingThreads(int count) {
  Countdown starting(count);
  for (int i = 0; i < count; ++i) {
    ThreadPerTask::Post([&starting] {
      BlockingQueue<int> empty(1);
      starting.Arrive();
      empty.Pop();
    });
  }
  starting.Wait();
}

Sample MeasureThreadTeam(int size, double operations,
                         absl::FunctionRef<void(int)> body) {
  GrowFutexHash();
  Countdown starting(size);
  Countdown running(size);
  std::shared_mutex gate;
  gate.lock();
  std::vector<std::jthread> team;
  for (int i = 0; i < size; ++i) {
    team.emplace_back([&, i] {
      starting.Arrive();
      const std::shared_lock opened(gate);
      body(i);
      running.Arrive();
    });
  }
  starting.Wait();
  const Meter meter;
  gate.unlock();
  running.Wait();
  return meter.Finish(operations);
}

}  // namespace baton::bench
