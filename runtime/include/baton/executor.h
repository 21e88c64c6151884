// An Executor takes the place of a thread pool. Each task runs as a fiber, so
// one that blocks or computes for long makes way for the others. While several
// long ones compute, further tasks of their callable type start after a pause.
//
//   baton::Executor executor({.max_concurrency = 64, .max_queued = 1000});
//   if (!executor.Schedule([request] { Handle(request); }).ok()) {
//     Reject(request);
//   }
//   std::future<int> answer = executor.Submit([] { return 6 * 7; });
//
// A task that was accepted always runs, and one that was refused is still the
// caller's. Tasks are roots: the priority, cancellation and deadline of the
// fiber that scheduled them do not reach them. An idle executor holds no
// thread.

#ifndef BATON_EXECUTOR_H_
#define BATON_EXECUTOR_H_

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "baton/deadline.h"
#include "baton/internal/export.h"
#include "baton/internal/task.h"
#include "baton/internal/timing.h"
#include "baton/overload.h"
#include "baton/priority.h"
#include "baton/stats.h"

namespace baton {

// A value outside its range aborts with a message.
struct ExecutorOptions {
  // How many tasks may be under way at once, blocked ones included; at least 1.
  // The rest are admitted in the order they came, so 1 runs tasks in order.
  int max_concurrency = 1024;

  // How many more may wait to be admitted. Zero means no bound.
  int max_queued = 0;

  // Of its tasks. They are roots, so the default is kNormal.
  Priority priority = Priority::kInherit;

  // Its tasks' name in dumps and traces, up to 255 bytes of it. With a name it
  // is also in PrometheusText.
  std::string name = {};

  // Refuses tasks while they would wait longer than this to start, a passing
  // burst aside (see overload.h). Zero or infinite: never.
  absl::Duration queue_target = absl::InfiniteDuration();
};

struct ExecutorStats {
  // Now.
  uint64_t queued = 0;   // Accepted, and not yet started.
  uint64_t running = 0;  // Started and unfinished, blocked ones included.

  // Totals.
  uint64_t accepted = 0;
  uint64_t refused = 0;
  QueueWaitHistogram queue_wait;  // From Schedule to the start, of every task.
};

// Any thread may call any method, the executor's own tasks included.
class BATON_API Executor {
 public:
  explicit Executor(const ExecutorOptions& options = {});

  // Waits for all tasks, and cancels none. Aborts if called from one of them.
  ~Executor();

  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  // Accepts `fn`, which may be move-only, and never waits. ResourceExhausted
  // means that the queue is full or overloaded, and `fn` has not been moved
  // from. Its result is dropped; an exception that escapes it terminates the
  // program, from where it was thrown.
  template <class F>
  absl::Status Schedule(F&& fn) {
    Refusal refusal{};
    Place place = Reserve(refusal);
    if (place == nullptr) return AsStatus(refusal);
    Accept(std::move(place), [&] {
      return [fn = std::forward<F>(fn)]() mutable {
        static_cast<void>(std::invoke(std::move(fn)));
      };
    });
    return absl::OkStatus();
  }

  // The same, with the result or exception in a future. A refusal is a
  // std::system_error there, with std::errc::resource_unavailable_try_again.
  // Waiting for a std::future ignores cancellation.
  template <class F>
  std::future<internal::ResultOf<F>> Submit(F&& fn) {
    using R = internal::ResultOf<F>;
    std::promise<R> promise;
    std::future<R> future = promise.get_future();
    Refusal refusal{};
    Place place = Reserve(refusal);
    if (place == nullptr) {
      promise.set_exception(AsException(refusal));
      return future;
    }
    Accept(std::move(place), [&] {
      return
          [promise = std::move(promise), fn = std::forward<F>(fn)]() mutable {
            try {
              if constexpr (std::is_void_v<R>) {
                std::invoke(std::move(fn));
                promise.set_value();
              } else {
                promise.set_value(std::invoke(std::move(fn)));
              }
            } catch (...) {
              promise.set_exception(internal::CaughtException());
            }
          };
    });
    return future;
  }

  // Waits until no task is left, counting those scheduled meanwhile. By then
  // their callables are destroyed and all they wrote is visible. From one of
  // the tasks it is FailedPrecondition.
  //
  // Cancel-safety: on Cancelled or DeadlineExceeded the tasks go on as before.
  absl::Status Drain(Deadline deadline = {});

  // Cancels all tasks, present and future. They still run, and find that they
  // are cancelled.
  void Cancel();

  // Tasks go on meanwhile, so the figures agree exactly only at rest. Takes
  // time in proportion to max_concurrency at most.
  template <class Caller = void>
  ExecutorStats GetStats() const {
    internal::MayAsk<internal::kQueueStats, Caller>();
    return ReadStats();
  }

 private:
  class State;
  enum class Refusal : uint8_t { kFull, kOverloaded };

  // The right to add one task. It is taken before the callable is touched.
  struct Unreserve {
    BATON_API void operator()(State* state) const;
  };
  using Place = std::unique_ptr<State, Unreserve>;

  template <class Make>
  void Accept(Place place, Make make) {
    internal::Task* task = internal::MakeTaskWith(make);
    Admit(place.release(), task);
  }

  Place Reserve(Refusal& refusal);
  static void Admit(State* state, internal::Task* task);
  absl::Status AsStatus(Refusal refusal) const;
  std::exception_ptr AsException(Refusal refusal) const;
  ExecutorStats ReadStats() const;

  const std::unique_ptr<State> state_;
};

}  // namespace baton

#endif  // BATON_EXECUTOR_H_
