// Apache Thrift's ThreadManager, with each task a fiber:
//
//   // was ThreadManager::newSimpleThreadManager(threads)
//   auto manager = std::make_shared<baton::ThriftThreadManager>();
//   manager->start();
//   TNonblockingServer server(processor, protocols, socket, manager);
//
// A *worker* here is the right to have one task under way, and costs nothing
// while it is idle. The methods mean what ThreadManager.h says.

#ifndef BATON_ADAPTERS_THRIFT_H_
#define BATON_ADAPTERS_THRIFT_H_

#include <thrift/Thrift.h>
#include <thrift/concurrency/Exception.h>
#include <thrift/concurrency/ThreadManager.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <iterator>
#include <limits>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/time/time.h"
#include "baton/cancel.h"
#include "baton/cond_var.h"
#include "baton/deadline.h"
#include "baton/executor.h"
#include "baton/mutex.h"

namespace baton {

class ThriftThreadManager final
    : public apache::thrift::concurrency::ThreadManager {
 public:
  using Runnable = apache::thrift::concurrency::Runnable;
  using ThreadFactory = apache::thrift::concurrency::ThreadFactory;

  // `max_concurrency` is the number of workers, and `max_queued` is
  // pendingTaskCountMax(). A negative one throws std::invalid_argument, as does
  // a `queue_target`: Thrift sheds load by giving tasks an expiration.
  explicit ThriftThreadManager(const ExecutorOptions& options = {})
      : max_pending_(options.max_queued),
        workers_(options.max_concurrency),
        fibers_(WithoutLimits(options)) {}
  ~ThriftThreadManager() override { stop(); }

  void start() override {
    const MutexLock lock(mutex_);
    if (state_ == UNINITIALIZED) state_ = STARTED;
  }

  // As Thrift's own, it first runs the pending tasks, if there is a worker.
  void stop() override {
    const NoCancel no_cancel;
    const MutexLock lock(mutex_);
    RefuseOwnTask("stop");
    if (state_ != STOPPED) state_ = JOINING;
    changed_.SignalAll();
    changed_.Wait(mutex_, [&] { return starting_ + running_ == 0; })
        .IgnoreError();
    workers_ = 0;
    state_ = STOPPED;
  }

  STATE state() const override { return Get(state_); }

  // The factory is kept for those who ask. baton makes its own threads.
  std::shared_ptr<ThreadFactory> threadFactory() const override {
    return Get(factory_);
  }
  void threadFactory(std::shared_ptr<ThreadFactory> value) override {
    const MutexLock lock(mutex_);
    if (value == nullptr || (factory_ != nullptr &&
                             factory_->isDetached() != value->isDetached())) {
      throw apache::thrift::concurrency::InvalidArgumentException();
    }
    factory_ = std::move(value);
  }

  void addWorker(size_t value = 1) override {
    const MutexLock lock(mutex_);
    workers_ += value;
    StartFibers();
  }

  void removeWorker(size_t value = 1) override {
    const NoCancel no_cancel;
    const MutexLock lock(mutex_);
    if (value > workers_) {
      throw apache::thrift::concurrency::InvalidArgumentException();
    }
    if (value == workers_) RefuseOwnTask("removeWorker");
    workers_ -= value;
    changed_.Wait(mutex_, [&] { return running_ <= workers_; }).IgnoreError();
  }

  size_t idleWorkerCount() const override {
    const MutexLock lock(mutex_);
    return workers_ - std::min(workers_, running_);
  }
  size_t workerCount() const override { return Get(workers_); }
  size_t pendingTaskCount() const override {
    const MutexLock lock(mutex_);
    return pending_.size();
  }
  size_t totalTaskCount() const override {
    const MutexLock lock(mutex_);
    return pending_.size() + running_;
  }
  size_t pendingTaskCountMax() const override { return max_pending_; }
  size_t expiredTaskCount() const override { return Get(expired_); }

  // Throws TimedOutException if `timeout` passes while the queue is full.
  void add(std::shared_ptr<Runnable> task, int64_t timeout = 0,
           int64_t expiration = 0) override {
    if (max_pending_ != 0 && pendingTaskCount() >= max_pending_) {
      removeExpiredTasks();
    }
    const MutexLock lock(mutex_);
    RequireStarted();
    if (Full()) AwaitRoom(timeout);
    pending_.push_back({std::move(task), AfterMillis(expiration)});
    absl::Cleanup undo = [&] { pending_.pop_back(); };
    StartFibers();
    std::move(undo).Cancel();
  }

  void remove(std::shared_ptr<Runnable> task) override {
    const MutexLock lock(mutex_);
    RequireStarted();
    const auto found = std::ranges::find(pending_, task, &Pending::task);
    if (found != pending_.end()) pending_.erase(found);
    changed_.SignalAll();
  }

  std::shared_ptr<Runnable> removeNextPending() override {
    const MutexLock lock(mutex_);
    RequireStarted();
    return pending_.empty() ? nullptr : TakeNext().task;
  }

  void removeExpiredTasks() override {
    std::deque<Pending> expired;
    {
      const MutexLock lock(mutex_);
      const auto gone = std::stable_partition(
          pending_.begin(), pending_.end(),
          [now = Now()](const Pending& p) { return p.expiry > now; });
      std::move(gone, pending_.end(), std::back_inserter(expired));
      pending_.erase(gone, pending_.end());
      changed_.SignalAll();
    }
    for (const Pending& pending : expired) Expire(pending.task);
  }

  // The callback runs with no lock held.
  void setExpireCallback(ExpireCallback callback) override {
    const MutexLock lock(mutex_);
    on_expire_ = std::move(callback);
  }

 private:
  struct Pending {
    std::shared_ptr<Runnable> task;
    Deadline expiry;
  };

  static ExecutorOptions WithoutLimits(ExecutorOptions options) {
    if (options.max_concurrency < 0 || options.max_queued < 0 ||
        (options.queue_target != absl::ZeroDuration() &&
         options.queue_target != absl::InfiniteDuration())) {
      throw std::invalid_argument(
          "a ThriftThreadManager takes no negative limit and no queue_target");
    }
    options.max_concurrency = std::numeric_limits<int>::max();
    options.max_queued = 0;
    return options;
  }

  static Deadline Now() { return std::chrono::steady_clock::now(); }
  static Deadline AfterMillis(int64_t millis) {
    return millis == 0 ? Deadline() : std::chrono::milliseconds(millis);
  }

  template <class T>
  T Get(const T& member) const {
    const MutexLock lock(mutex_);
    return member;
  }

  void Expire(const std::shared_ptr<Runnable>& task) {
    ExpireCallback callback;
    {
      const MutexLock lock(mutex_);
      ++expired_;
      callback = on_expire_;
    }
    if (callback) callback(task);
  }

  // A fiber takes whichever task is first when it starts, so that until then a
  // task can be removed.
  void RunNext() {
    Pending next;
    {
      const MutexLock lock(mutex_);
      --starting_;
      if (pending_.empty() || running_ >= workers_) return changed_.SignalAll();
      next = TakeNext();
      ++running_;
    }
    running_for_ = this;
    const absl::Cleanup finish = [&] {
      next.task.reset();
      running_for_ = nullptr;
      const MutexLock lock(mutex_);
      --running_;
      StartFibers();
      changed_.SignalAll();
    };
    try {
      next.expiry > Now() ? next.task->run() : Expire(next.task);
    } catch (const std::exception& error) {
      apache::thrift::GlobalOutput.printf("a task threw: %s", error.what());
    } catch (...) {
      // A thread that is exiting has no current exception, and must unwind.
      if (std::current_exception() == nullptr) throw;
      apache::thrift::GlobalOutput("a task threw an unknown exception");
    }
  }

  // The rest need the mutex.

  bool Full() const {
    return max_pending_ != 0 && pending_.size() >= max_pending_;
  }

  void RequireStarted() const {
    if (state_ == STARTED) return;
    throw apache::thrift::concurrency::IllegalStateException(
        "the ThriftThreadManager has not been started, or has been stopped");
  }

  void RefuseOwnTask(const std::string& method) const {
    if (running_for_ != this) return;
    throw apache::thrift::concurrency::IllegalStateException(
        "ThriftThreadManager::" + method + " would wait for its own caller");
  }

  void AwaitRoom(int64_t timeout) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (timeout < 0 || running_for_ == this) {
      throw apache::thrift::concurrency::TooManyPendingTasksException();
    }
    const NoCancel no_cancel;
    const auto can_go_on = [&] { return !Full() || state_ != STARTED; };
    if (!changed_.Wait(mutex_, can_go_on, AfterMillis(timeout)).ok()) {
      throw apache::thrift::concurrency::TimedOutException();
    }
    RequireStarted();
  }

  Pending TakeNext() {
    if (Full()) changed_.SignalAll();
    Pending next = std::move(pending_.front());
    pending_.pop_front();
    return next;
  }

  void StartFibers() {
    for (; starting_ < pending_.size() && starting_ + running_ < workers_;
         ++starting_) {
      fibers_.Schedule([this] { RunNext(); }).IgnoreError();  // No bound.
    }
  }

  // The manager whose task this thread is running.
  static inline thread_local const ThriftThreadManager* running_for_ = nullptr;

  const size_t max_pending_;
  mutable Mutex mutex_;  // Guards all but `fibers_`.
  CondVar changed_;
  STATE state_ = UNINITIALIZED;
  std::deque<Pending> pending_;
  size_t workers_;
  size_t starting_ = 0;  // Fibers that have not yet taken a task.
  size_t running_ = 0;
  size_t expired_ = 0;
  ExpireCallback on_expire_;
  std::shared_ptr<ThreadFactory> factory_;
  Executor fibers_;  // Last, so that its destructor waits for them first.
};

}  // namespace baton

#endif  // BATON_ADAPTERS_THRIFT_H_
