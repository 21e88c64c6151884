// A fiber is a function that has a kernel thread to itself from its first
// instruction to its last, so thread_local, errno, locks, exceptions, gdb and
// perf behave as on any thread. baton decides which fibers start and resume.
// Until it starts a fiber is only a queue entry, and a thread that finishes one
// goes on to the next, so spawning is cheap.
//
//   baton::Fiber<int> left = baton::Spawn([] { return Count(kLeft); });
//   int right = Count(kRight);
//   int total = left.Join() + right;
//
// A fiber is a child of the fiber that spawned it, and inherits its
// priority, cancellation and deadline (see cancel.h). As in a thread pool,
// thread_local values pass to the thread's next fiber; FiberLocal values do
// not.
//
// Everything here works from fibers and from plain threads.

#ifndef BATON_FIBER_H_
#define BATON_FIBER_H_

#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/time/time.h"
#include "baton/deadline.h"
#include "baton/internal/export.h"
#include "baton/internal/task.h"
#include "baton/internal/wait.h"
#include "baton/preempt.h"
#include "baton/priority.h"

namespace baton {

struct FiberOptions {
  // Shown in dumps, traces and crash messages, up to 255 bytes of it.
  std::string name = {};
  // The fiber expires at this time, or with its parent if that is earlier.
  Deadline deadline = {};
  // By default that of its Scope, or else of the fiber that spawns it.
  Priority priority = Priority::kInherit;
};

namespace internal {

// Fiber<T>'s methods, without the type. A null task is reported as misuse.
BATON_API Task* StartFiber(Task* task);
BATON_API void* JoinFiber(Task* task);  // Returns the storage, or rethrows.
BATON_API void ReleaseFiber(Task* task);
BATON_API void CancelFiber(Task* task);
BATON_API void DetachFiber(Task* task);
BATON_API void AbandonFiber(Task* task) noexcept;
BATON_API Case FiberDone(Task* task);
BATON_API bool SleepUntil(Deadline deadline);

}  // namespace internal

// The handle of a fiber that returns T. It is empty after Join, Detach or a
// move; joining or detaching an empty one aborts with a message.
//
// Like std::thread, a handle is not thread-safe, except that Cancel and OnDone
// may be called from several threads at once.
template <class T = void>
class [[nodiscard]] Fiber {
 public:
  Fiber() = default;
  explicit Fiber(internal::Task* task) : task_(task) {}
  Fiber(Fiber&& other) noexcept : task_(std::exchange(other.task_, nullptr)) {}
  Fiber& operator=(Fiber&& other) noexcept {
    Fiber previous(std::move(other));
    std::swap(task_, previous.task_);
    return *this;
  }

  // Cancels and joins. An exception that nobody collected is reported on
  // standard error.
  ~Fiber() {
    if (task_ != nullptr) internal::AbandonFiber(task_);
  }

  bool joinable() const { return task_ != nullptr; }

  // Waits for the fiber and returns its result, or rethrows its exception. By
  // then its callable and FiberLocal values are destroyed, and all it wrote is
  // visible. Cancellation does not end this wait. If pthread_exit or
  // pthread_cancel ended the fiber, this throws std::system_error with
  // std::errc::operation_canceled.
  T Join() {
    const std::unique_ptr<Fiber, void (*)(Fiber*)> release(this, [](Fiber* f) {
      internal::ReleaseFiber(std::exchange(f->task_, nullptr));
    });
    return static_cast<internal::Result<T>*>(internal::JoinFiber(task_))
        ->Take();
  }

  // Cancels the fiber and all its descendants. One that has not started still
  // runs. Does nothing on an empty handle.
  void Cancel() { internal::CancelFiber(task_); }

  // Lets the fiber run on as a root: its former ancestors' cancellation and
  // deadline no longer reach it, unless they already have. If it ends with an
  // exception, the program terminates.
  void Detach() { internal::DetachFiber(std::exchange(task_, nullptr)); }

  // Ready once Join would not wait. Never ready for an empty handle.
  Case OnDone() const { return internal::FiberDone(task_); }

 private:
  internal::Task* task_ = nullptr;
};

// Queues `fn`, which may be move-only, to run as a fiber. What the caller wrote
// before is visible to it. Starts the runtime if need be.
template <class F>
Fiber<internal::ResultOf<F>> Spawn(F&& fn) {
  return Fiber<internal::ResultOf<F>>(
      internal::StartFiber(internal::MakeTask(std::forward<F>(fn))));
}

template <class F>
Fiber<internal::ResultOf<F>> Spawn(const FiberOptions& options, F&& fn) {
  return Fiber<internal::ResultOf<F>>(
      internal::StartFiber(internal::MakeTask(std::forward<F>(fn), &options)));
}

// Renames the calling fiber, as FiberOptions::name; an empty name removes it.
// It copies the text and does not allocate. Does nothing on a plain thread.
BATON_API void SetFiberName(std::string_view name);

// Sleeps for at least `duration`, or returns false as soon as the fiber is
// cancelled or expires. Call it as baton::SleepFor: unqualified, it is
// ambiguous with absl::SleepFor.
inline bool SleepFor(absl::Duration duration) {
  return internal::SleepUntil(duration);
}

template <class Rep, class Period>
bool SleepFor(std::chrono::duration<Rep, Period> duration) {
  return internal::SleepUntil(duration);
}

}  // namespace baton

#endif  // BATON_FIBER_H_
