// A Scope owns a group of fibers that succeed or fail together, and none of
// which outlives it, so they may use the caller's locals.
//
//   baton::Scope scope(absl::Milliseconds(50));
//   scope.Spawn([&] { return FetchUser(&user); });
//   scope.Spawn([&] { return FetchCart(&cart); });
//   absl::Status status = scope.Join();
//
// A scope inherits the priority, cancellation and deadline of the fiber that
// creates it.

#ifndef BATON_SCOPE_H_
#define BATON_SCOPE_H_

#include <exception>
#include <functional>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "baton/deadline.h"
#include "baton/fiber.h"
#include "baton/internal/export.h"
#include "baton/internal/lock.h"
#include "baton/internal/task.h"
#include "baton/priority.h"

namespace baton {
namespace internal {
struct Group;
struct ScopeAccess;
}  // namespace internal

struct ScopeOptions {
  // Its fibers expire at this time, or with its creator if that is earlier.
  Deadline deadline = {};

  // Of its fibers, unless their own options say otherwise.
  Priority priority = Priority::kInherit;

  // How many of its fibers may be under way at once, waiting ones included.
  // Spawn never waits: the rest queue without a thread, by priority and then in
  // order. Zero: no limit. A negative value aborts with a message.
  int max_concurrency = 0;
};

class [[nodiscard]] BATON_API Scope {
 public:
  explicit Scope(Deadline deadline = {});
  explicit Scope(const ScopeOptions& options);

  // Cancels and joins. An exception that Join did not collect is reported on
  // standard error.
  ~Scope();

  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  // `fn` returns void or absl::Status. Any thread may call these, the scope's
  // own fibers included, also while another is in Join.
  template <class F>
  void Spawn(F&& fn) {
    Start(Wrap(std::forward<F>(fn), nullptr));
  }
  template <class F>
  void Spawn(const FiberOptions& options, F&& fn) {
    Start(Wrap(std::forward<F>(fn), &options));
  }

  // Waits for all the fibers; cancellation does not end this wait. The first
  // fiber to fail cancels the others, and its status is returned here or its
  // exception rethrown; one that pthread_exit or pthread_cancel ends is
  // Aborted. Failing that, the result is Cancelled or DeadlineExceeded if the
  // scope is cancelled or has expired, since its fibers may have stopped early.
  // More fibers may be spawned afterwards, but a cancelled scope stays
  // cancelled.
  absl::Status Join();

  // Cancels the scope's fibers and their descendants, present and future.
  void Cancel();

 private:
  friend struct internal::ScopeAccess;

  template <class F>
  internal::Task* Wrap(F&& fn, const FiberOptions* options) {
    using R = internal::ResultOf<F>;
    static_assert(std::is_void_v<R> || std::is_same_v<R, absl::Status>,
                  "a Scope's fiber must return void or absl::Status");
    const auto make = [&] {
      return [this, fn = std::forward<F>(fn)]() mutable {
        try {
          if constexpr (std::is_void_v<R>) {
            std::invoke(std::move(fn));
          } else if (absl::Status status = std::invoke(std::move(fn));
                     !status.ok()) {
            Fail(std::move(status), nullptr);
          }
        } catch (...) {
          FailWithCurrentException();
        }
      };
    };
    return internal::MakeTaskWith(make, options);
  }

  void Start(internal::Task* task);
  void Fail(absl::Status status, std::exception_ptr exception);
  void FailWithCurrentException();

  internal::Group* group_;
  internal::Lock lock_;  // Guards the first failure.
  absl::Status failure_;
  std::exception_ptr exception_;
};

}  // namespace baton

#endif  // BATON_SCOPE_H_
