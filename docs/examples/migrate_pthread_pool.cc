// A hand-written pthread pool, and the same interface on an Executor.

#include <pthread.h>

#include <deque>
#include <functional>
#include <utility>
#include <vector>

#include "baton/executor.h"
#include "migration.h"

namespace before {

class WorkerPool {
 public:
  explicit WorkerPool(int threads) : threads_(threads) {
    for (pthread_t& thread : threads_) {
      pthread_create(&thread, nullptr, &Work, this);
    }
  }

  ~WorkerPool() {
    for (size_t i = 0; i < threads_.size(); ++i) Post(nullptr);
    for (const pthread_t thread : threads_) pthread_join(thread, nullptr);
  }

  void Post(std::function<void()> task) {
    pthread_mutex_lock(&mutex_);
    tasks_.push_back(std::move(task));
    ++unfinished_;
    pthread_mutex_unlock(&mutex_);
    pthread_cond_signal(&has_task_);
  }

  void Wait() {
    pthread_mutex_lock(&mutex_);
    while (unfinished_ > 0) pthread_cond_wait(&all_done_, &mutex_);
    pthread_mutex_unlock(&mutex_);
  }

 private:
  static void* Work(void* argument) {
    WorkerPool& pool = *static_cast<WorkerPool*>(argument);
    pthread_mutex_lock(&pool.mutex_);
    for (;;) {
      while (pool.tasks_.empty()) {
        pthread_cond_wait(&pool.has_task_, &pool.mutex_);
      }
      const std::function<void()> task = std::move(pool.tasks_.front());
      pool.tasks_.pop_front();
      pthread_mutex_unlock(&pool.mutex_);
      if (!task) return nullptr;
      task();
      pthread_mutex_lock(&pool.mutex_);
      if (--pool.unfinished_ == 0) pthread_cond_broadcast(&pool.all_done_);
    }
  }

  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t has_task_ = PTHREAD_COND_INITIALIZER;
  pthread_cond_t all_done_ = PTHREAD_COND_INITIALIZER;
  std::deque<std::function<void()>> tasks_;
  int unfinished_ = 0;
  std::vector<pthread_t> threads_;
};

}  // namespace before

namespace after {

class WorkerPool {
 public:
  // With no bound on its queue, an Executor refuses nothing.
  void Post(std::function<void()> task) {
    executor_.Schedule(std::move(task)).IgnoreError();
  }
  void Wait() { executor_.Drain().IgnoreError(); }

 private:
  baton::Executor executor_;
};

}  // namespace after

int main(int argc, char** argv) {
  migration::Comparison comparison(argc, argv,
                                   {"thread a CPU", "64 threads", "Executor"});
  migration::ComparePools<before::WorkerPool, after::WorkerPool>(comparison);
  return comparison.ExitStatus();
}
