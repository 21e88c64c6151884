// Boost.Asio's thread_pool, with each handler a fiber. Change the type:
//
//   baton::AsioPool pool;  // was boost::asio::thread_pool pool(threads);
//   boost::asio::post(pool, [] { MayBlockOrCompute(); });
//   boost::asio::steady_timer timer(pool, 1s);
//   timer.async_wait([](auto error) { ... });
//   pool.join();
//
// Strands, work guards, sockets and timers work as on thread_pool.
// One plain thread runs Asio's reactor, and runs no handler.

#ifndef BATON_ADAPTERS_ASIO_H_
#define BATON_ADAPTERS_ASIO_H_

// Boost 1.74's Asio uses std::exchange without including its header.
#include <utility>
// Keep these includes below that one.
#include <atomic>
#include <boost/asio/execution.hpp>
#include <boost/asio/execution_context.hpp>
#include <boost/asio/thread_pool.hpp>
#include <cstddef>
#include <stdexcept>

#include "absl/time/time.h"
#include "baton/cancel.h"
#include "baton/cond_var.h"
#include "baton/executor.h"
#include "baton/mutex.h"

namespace baton {

class AsioPool {
 public:
  // A handler never runs inside the call that submits it. While a tracked
  // executor exists, join() waits.
  class executor_type {
   public:
    executor_type(const executor_type& other) noexcept
        : executor_type(*other.pool_, other.tracked_) {}
    executor_type(executor_type&& other) noexcept
        : pool_(other.pool_), tracked_(std::exchange(other.tracked_, false)) {}
    executor_type& operator=(executor_type other) noexcept {
      std::swap(pool_, other.pool_);
      std::swap(tracked_, other.tracked_);
      return *this;
    }
    ~executor_type() {
      if (tracked_) pool_->EndWork();
    }
    bool operator==(const executor_type&) const noexcept = default;

    // An exception that escapes `handler` terminates the program.
    template <class F>
    void execute(F handler) const {
      // Members end in reverse order, so the handler is gone when join returns.
      struct Task {
        void operator()() {
          if (!work.pool_->stopped_) std::move(handler)();
        }
        executor_type work;
        F handler;
      };
      pool_->handlers_.Schedule(Task{{*pool_, true}, std::move(handler)})
          .IgnoreError();  // Its queue has no bound.
    }

    using Blocking = boost::asio::execution::blocking_t;
    using Work = boost::asio::execution::outstanding_work_t;

    executor_type require(Work::tracked_t) const { return {*pool_, true}; }
    executor_type require(Work::untracked_t) const { return {*pool_, false}; }
    Work query(Work) const noexcept {
      return tracked_ ? Work(Work::tracked_t()) : Work(Work::untracked_t());
    }
    static constexpr Blocking::never_t query(Blocking) noexcept { return {}; }
    boost::asio::execution_context& query(
        boost::asio::execution::context_t) const noexcept {
      return pool_->reactor_;
    }

   private:
    friend class AsioPool;

    executor_type(AsioPool& pool, bool tracked) noexcept
        : pool_(&pool), tracked_(tracked) {
      if (tracked) ++pool.work_;
    }

    AsioPool* pool_;
    bool tracked_;
  };

  // Asio cannot refuse a handler, so a `max_queued` or a `queue_target` throws
  // std::invalid_argument.
  explicit AsioPool(const ExecutorOptions& options = {}) : handlers_(options) {
    if (options.max_queued != 0 ||
        (options.queue_target != absl::ZeroDuration() &&
         options.queue_target != absl::InfiniteDuration())) {
      throw std::invalid_argument(
          "an AsioPool cannot refuse a handler: leave out max_queued and "
          "queue_target");
    }
  }

  // Stops and joins. Not from one of its handlers.
  ~AsioPool() {
    stop();
    reactor_.stop();
    reactor_.join();
    join();
  }

  executor_type get_executor() noexcept { return {*this, false}; }

  // NOLINTNEXTLINE(google-explicit-constructor)
  operator boost::asio::execution_context&() noexcept { return reactor_; }

  // From now on, handlers that have not started are destroyed and not run.
  void stop() {
    const MutexLock lock(mutex_);
    stopped_ = true;
    idle_.SignalAll();
  }

  // Waits until no handler, asynchronous operation or work guard is left; after
  // stop(), only for the handlers that are running. Ignores cancellation.
  void join() {
    const NoCancel no_cancel;
    {
      const MutexLock lock(mutex_);
      idle_.Wait(mutex_, [&] { return work_ == 0 || stopped_; }).IgnoreError();
    }
    handlers_.Drain().IgnoreError();
  }
  void wait() { join(); }

 private:
  // The count reaches zero only under the mutex, so that a joiner cannot see
  // that and destroy the pool while we still have to signal.
  void EndWork() {
    for (size_t work = work_; work > 1;) {
      if (work_.compare_exchange_weak(work, work - 1)) return;
    }
    const MutexLock lock(mutex_);
    if (--work_ == 0) idle_.SignalAll();
  }

  Mutex mutex_;
  CondVar idle_;
  std::atomic<size_t> work_{0};  // How many tracked executors exist.
  std::atomic<bool> stopped_{false};
  Executor handlers_;
  // Last, since the operations that it destroys hold tracked executors.
  boost::asio::thread_pool reactor_{1};
};

}  // namespace baton

#endif  // BATON_ADAPTERS_ASIO_H_
