// Cancellation is cooperative. Cancelling a fiber or a Scope marks it and all
// its descendants, and ends their waits with a Cancelled status. A deadline
// does the same when it passes, with DeadlineExceeded. Nothing is unwound: code
// sees the error and returns.
//
//   while (!baton::Cancelled()) DoSomeWork();
//
//   baton::OnCancel abort([&] { query.Abort(); });
//   query.Run();  // a library that knows nothing of baton
//
// A plain thread is never cancelled and has no deadline.

#ifndef BATON_CANCEL_H_
#define BATON_CANCEL_H_

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "baton/deadline.h"
#include "baton/internal/export.h"

namespace baton {
namespace internal {
struct Node;
class CancelCallback;
}  // namespace internal

// Whether the calling fiber was cancelled or its deadline has passed.
BATON_API bool Cancelled();

// OK, Cancelled or DeadlineExceeded: whichever came first.
BATON_API absl::Status CancelStatus();

// The earliest deadline of the calling fiber and its ancestors.
BATON_API Deadline CurrentDeadline();

// Hides cancellation and the deadline while it lives, so that clean-up code can
// wait. Fibers and scopes created meanwhile are roots.
class [[nodiscard]] BATON_API NoCancel {
 public:
  [[nodiscard]] NoCancel();
  ~NoCancel();
  NoCancel(const NoCancel&) = delete;
  NoCancel& operator=(const NoCancel&) = delete;

 private:
  internal::Node* hidden_;
};

// Runs `callback` at most once, if the calling fiber is cancelled or expires
// while the guard lives: in the constructor if that has happened already, else
// inside the Cancel call, or in a fiber of its own at the deadline. The
// destructor waits for a callback that another thread is running, and drops one
// that has not begun. An exception from the callback terminates the program.
class [[nodiscard]] BATON_API OnCancel {
 public:
  [[nodiscard]] explicit OnCancel(absl::AnyInvocable<void()> callback);
  ~OnCancel();
  OnCancel(const OnCancel&) = delete;
  OnCancel& operator=(const OnCancel&) = delete;

 private:
  internal::CancelCallback* registration_ = nullptr;
};

}  // namespace baton

#endif  // BATON_CANCEL_H_
