// An Executor takes the place of a thread pool. Each task runs as a fiber, so
// one that blocks or computes for long holds up no other.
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
#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "baton/deadline.h"
#include "baton/internal/export.h"
#include "baton/internal/task.h"
#include "baton/priority.h"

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

  // Its tasks' name in dumps and traces, up to 255 bytes of it.
  std::string name = {};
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
  // means that the queue is full, and `fn` has not been moved from. Its result
  // is dropped; an exception that escapes it terminates the program.
  template <class F>
  absl::Status Schedule(F&& fn) {
    Place place = Reserve();
    if (place == nullptr) return Refusal();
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
    Place place = Reserve();
    if (place == nullptr) {
      promise.set_exception(RefusalAsException());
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
              promise.set_exception(std::current_exception());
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

 private:
  class State;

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

  Place Reserve();
  static void Admit(State* state, internal::Task* task);
  absl::Status Refusal() const;
  std::exception_ptr RefusalAsException() const;

  const std::unique_ptr<State> state_;
};

}  // namespace baton

#endif  // BATON_EXECUTOR_H_
