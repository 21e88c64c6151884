// What programs build for themselves from std::thread, a mutex and condition
// variables.

#ifndef BATON_TOOLS_BENCH_PEERS_THREADS_H_
#define BATON_TOOLS_BENCH_PEERS_THREADS_H_

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tools/bench/harness/suite.h"

namespace baton::bench {

template <class T>
class BlockingQueue {
 public:
  explicit BlockingQueue(size_t capacity) : capacity_(capacity) {}

  void Push(T value) {
    std::unique_lock lock(mutex_);
    not_full_.wait(lock, [this] { return values_.size() < capacity_; });
    values_.push_back(std::move(value));
    lock.unlock();
    not_empty_.notify_one();
  }

  T Pop() {
    std::unique_lock lock(mutex_);
    not_empty_.wait(lock, [this] { return !values_.empty(); });
    T value = std::move(values_.front());
    values_.pop_front();
    lock.unlock();
    not_full_.notify_one();
    return value;
  }

 private:
  const size_t capacity_;
  std::mutex mutex_;
  std::condition_variable not_empty_;
  std::condition_variable not_full_;
  std::deque<T> values_;
};

// The destructor runs what is still queued.
class PlainPool {
 public:
  explicit PlainPool(int threads);
  ~PlainPool();

  void Post(std::function<void()> task) { tasks_.Push(std::move(task)); }

 private:
  BlockingQueue<std::function<void()>> tasks_;  // An empty one ends a thread.
  std::vector<std::thread> threads_;
};

struct ThreadPerTask {
  static void Post(std::function<void()> task) {
    std::thread(std::move(task)).detach();
  }
};

// Starts threads that sleep, each on its own futex, until the process ends.
void StartSleepingThreads(int count);

// Times body(0) to body(size - 1), each on its own thread, from when all those
// threads exist.
Sample MeasureThreadTeam(int size, double operations,
                         absl::FunctionRef<void(int)> body);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_PEERS_THREADS_H_
